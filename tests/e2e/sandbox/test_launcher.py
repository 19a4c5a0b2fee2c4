"""What a workload can see and do on the machine, and how it starts and ends."""

import errno
import fcntl
import os
import platform
import signal
import socket
import termios

import psutil
import pytest

from lab.fwctl import INIT
from lab.plan import ROOT, TESTER
from lab.waiting import wait_until

SECRET = "planted-secret"
PYTHON = "/usr/bin/python3"
NAMESPACES = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"]

either_user = pytest.mark.parametrize("user", [TESTER, ROOT], ids=["user", "root"])


@pytest.fixture
def sh(fwctl, host):
    """Runs a script in a new sandbox. Root gets a home and a workspace of its own."""
    def run(script, *flags, user=TESTER, **options):
        if user == ROOT:
            host.shell("mkdir -p /tmp/root/home /tmp/root/work")
            options = {"cwd": "/tmp/root/work", "env": {"HOME": "/tmp/root/home"}, **options}
        return fwctl.run(*flags, "--", "sh", "-c", script, user=user, **options)
    return run


def as_tester(host, script):
    return host.shell(script, user=TESTER, cwd=host.workspace)


def put_program(host, path, body="echo ran", interpreter="/bin/sh"):
    return host.put(path, f"#!{interpreter}\n{body}\n", mode=0o755)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


# Processes


@either_user
def test_the_workload_keeps_its_ids_and_has_no_privilege(sh, user):
    lines = sh("cat /proc/self/status", user=user).check().stdout.splitlines()
    status = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
    assert status["Uid"] == status["Gid"] == [str(user.uid)] * 4
    for name in "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb":
        assert int(status[name][0], 16) == 0
    assert status["NoNewPrivs"] == ["1"]


def test_every_namespace_is_new_and_the_host_name_is_kept(sh, host):
    script = "hostname; cd /proc/self/ns; readlink " + " ".join(NAMESPACES)
    inside, outside = sh(script).check().stdout.split(), host.shell(script).split()
    assert set(inside) & set(outside) == {outside[0]}


@either_user
def test_init_does_not_give_away_the_callers_environment(sh, user):
    result = sh("cat /proc/1/comm /proc/1/environ /proc/1/maps; ls /proc/1/root/", user=user,
                env={"TOKEN": SECRET, "HOME": "/tmp/root/home" if user == ROOT else ""})
    assert result.stdout == INIT + "\n"


def test_only_the_standard_descriptors_are_inherited(sh):
    with open(os.devnull) as extra:
        assert sh("ls /proc/$$/fd", pass_fds=[extra.fileno()]).stdout.split() == ["0", "1", "2"]


def test_a_folder_on_standard_input_is_refused(sh, host):
    folder = os.open(host.scratch, os.O_RDONLY)
    result = sh("echo ran", stdin=folder)
    os.close(folder)
    assert (result.status, result.stdout) == (125, "")


def test_signal_settings_and_limits_are_the_callers(fwctl, host):
    caller = ["prlimit", "--nofile=200:400", "env", "--ignore-signal=USR1,CHLD",
              "--block-signal=USR2"]
    show = ["grep", "-hE", "^Sig(Ign|Blk)|open files", "/proc/self/status", "/proc/self/limits"]
    options = {"user": TESTER, "cwd": host.workspace}
    inside = host.run(*caller, fwctl.program, "run", "--", *show, **options).check()
    assert inside.stdout == host.run(*caller, *show, **options).stdout


def test_orphans_are_reaped(sh):
    sh("pid=$(true & echo $!); while [ -e /proc/$pid ]; do sleep 0.01; done", timeout=15).check()


def test_background_processes_end_with_the_workload(sh):
    sh("setsid sleep 600 &", timeout=15).check()


def test_sigkill_of_fwctl_leaves_nothing_behind(fwctl, host):
    mounts = host.shell("cat /proc/self/mountinfo")
    process = fwctl.start("--", "sh", "-c", "setsid sleep 600 & wait")
    inside = process.descendant(INIT), process.descendant("sleep")
    process.popen.kill()
    wait_until(lambda: all(map(is_gone, inside)), "the sandbox to end")
    assert host.shell("cat /proc/self/mountinfo") == mounts
    assert list(host.workspace.iterdir()) == []


@pytest.mark.parametrize("name", ["TERM", "INT", "QUIT", "USR1", "WINCH"])
def test_signals_are_passed_on(fwctl, name):
    process = fwctl.start("--", "sh", "-c",
                          f"trap 'exit 7' {name}; echo ready; while :; do sleep 0.05; done")
    process.wait_for_stdout("ready")
    process.popen.send_signal(signal.Signals["SIG" + name])
    assert process.wait().status == 7


def test_signalling_its_own_group_reaches_nothing_outside(sh):
    assert sh("kill -KILL 0").status == 128 + signal.SIGKILL


@pytest.fixture
def terminal():
    """The keyboard of a new terminal, and the options that start a process on it."""
    keyboard, device = os.openpty()
    yield keyboard, {"stdin": device, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    os.close(keyboard)
    os.close(device)


def test_ctrl_c_arrives_once(fwctl, terminal):
    keyboard, options = terminal
    process = fwctl.start("--", PYTHON, "-uc", """if True:
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("ready")
        signal.sigwait([signal.SIGINT])
        print("again" if signal.sigtimedwait([signal.SIGINT], 0.5) else "once")""", **options)
    process.wait_for_stdout("ready")
    os.write(keyboard, b"\x03")
    assert process.check().stdout.split() == ["ready", "once"]


def test_an_interactive_sandbox_can_open_its_terminal(fwctl, terminal):
    keyboard, options = terminal
    fwctl.start("--", "sh", "-c", "echo hello >/dev/tty && stty size </dev/tty",
                stdout=options["stdin"], **options).check()
    assert b"hello" in os.read(keyboard, 100)


def test_suspending_fwctl_suspends_the_workload(fwctl, host):
    # The kernel does not stop an orphaned process group, so fwctl needs a parent like a shell.
    as_job = "import subprocess, sys; subprocess.run(sys.argv[1:], process_group=0)"
    shell = host.start(PYTHON, "-c", as_job, fwctl.program, "run", "--", "tail", "-f", "/dev/null",
                       user=TESTER, cwd=host.workspace)
    workload, supervisor = shell.descendant("tail"), shell.descendant(INIT).parent()
    for number, stopped in (signal.SIGTSTP, True), (signal.SIGCONT, False):
        supervisor.send_signal(number)
        wait_until(lambda: all((process.status() == psutil.STATUS_STOPPED) == stopped
                               for process in (workload, supervisor)), f"the effect of {number}")


# System calls


def errno_of_call(fwctl, *arguments):
    script = ("import ctypes; libc = ctypes.CDLL(None, use_errno=True);"
              f"libc.syscall(*map(ctypes.c_long, {list(map(int, arguments))}));"
              "print(ctypes.get_errno())")
    return int(fwctl.run("--", PYTHON, "-c", script).check().stdout)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the numbers are those of x86-64")
@pytest.mark.parametrize("call, expected", [
    # Unfiltered, each of these would succeed or fail in another way.
    pytest.param((16, 0, termios.TIOCSTI, 0), errno.EPERM, id="TIOCSTI"),
    pytest.param((16, 0, termios.TIOCSTI | 1 << 32, 0), errno.EPERM, id="TIOCSTI-high-bits"),
    pytest.param((16, 0, termios.TIOCLINUX, 0), errno.EPERM, id="TIOCLINUX"),
    pytest.param((425, 0, 0), errno.ENOSYS, id="io_uring"),
    pytest.param((250, -1), errno.ENOSYS, id="keyctl"),
    pytest.param((248, 0, 0, 0, 0, 0), errno.ENOSYS, id="add_key"),
    pytest.param((272, 0x10000000), errno.EPERM, id="user-namespace"),
    pytest.param((41, socket.AF_VSOCK, socket.SOCK_STREAM, 0), errno.EAFNOSUPPORT, id="vsock"),
    pytest.param((41, socket.AF_PACKET, socket.SOCK_RAW, 0), errno.EAFNOSUPPORT, id="packet"),
    pytest.param((41, socket.AF_UNIX, socket.SOCK_STREAM, 0), 0, id="unix"),
])
def test_calls_that_reach_past_the_namespaces_are_refused(fwctl, call, expected):
    assert errno_of_call(fwctl, *call) == expected


# Exit codes and environment


@pytest.mark.parametrize("command, status, words", [
    (["sh", "-c", "exit 42"], 42, ""),
    (["sh", "-c", "kill -TERM $$"], 143, ""),
    (["no-such-command"], 127, "no-such-command: command not found"),
    (["./plain"], 126, "cannot run ./plain: Permission denied"),
    (["/usr"], 126, "cannot run /usr: Is a directory"),
    (["./orphan"], 127, "interpreter"),
])
def test_exit_codes(fwctl, host, command, status, words):
    host.put("plain", "echo ran")
    put_program(host, "orphan", interpreter="/no/such/shell")
    result = fwctl.run("--", *command)
    assert (result.status, result.stdout) == (status, "")
    assert words in result.stderr


def test_the_default_command_is_the_users_shell(fwctl):
    assert fwctl.run(input="echo $0", env={"SHELL": "/bin/bash"}).stdout == "/bin/bash\n"


def test_only_listed_variables_are_passed(fwctl, host):
    caller = {"TOKEN": SECRET, "https_proxy": "", "LC_TIME": "C", "TERM": "vt100", "CI": "1"}
    result = fwctl.run("--env", "CI", "--env", "NEW=a=b", "--", "env", env=caller).check()
    inside = dict(line.split("=", 1) for line in result.stdout.splitlines())
    assert "/usr/bin" in inside.pop("PATH").split(":")
    assert inside.pop("FWCTL_PROXY")
    assert inside == {"HOME": str(host.home), "USER": TESTER.name, "SHELL": "/bin/sh",
                      "LC_TIME": "C", "TERM": "vt100", "CI": "1", "NEW": "a=b",
                      "LOGNAME": TESTER.name, "FWCTL_DENIALS": "/run/fwctl/denials"}


# Files


def test_the_workspace_is_shared_and_scratch_space_is_not(sh, host):
    host.put(host.home / ".ssh/id", SECRET)
    host.put(host.scratch / "file", SECRET)
    host.shell("touch /tmp/file /run/file")
    result = sh(f"""set -e; pwd; find ~ /tmp /run {host.scratch} -name id -o -name file || true
                    touch made ~/made /tmp/made /run/made /dev/shm/made""").check()
    assert result.stdout == f"{host.workspace}\n"
    assert (host.workspace / "made").exists()
    assert not (host.home / "made").exists() and not host.path("/tmp/made").exists()


@either_user
def test_system_folders_are_read_only(sh, user):
    script = """for path in / /usr /etc /etc/passwd /opt /sys /dev /dev/null /proc/sys; do
                    findmnt -no OPTIONS --target $path | tail -1 | cut -d, -f1; done"""
    assert sh(script, user=user).stdout.split() == ["ro"] * 9


def test_root_cannot_change_the_kernel_through_proc(sh):
    script = "find /proc -path '/proc/[0-9]*' -prune -o -type f -writable -print"
    assert sh(script, user=ROOT).check().stdout == ""


def test_root_does_not_see_the_secrets_in_etc(sh, host):
    host.shell(f"""mkdir -p /etc/app/private; cd /etc/app; echo public >open
                   echo {SECRET} | tee key private/key ../app.key
                   chmod 600 key ../app.key; chmod 700 private""")
    script = "cat /etc/app/open /etc/app/key /etc/app/private/key /etc/app.key"
    assert sh(script, user=ROOT).stdout == "public\n"


def test_a_secret_that_the_user_can_read_is_hidden_too(sh, host):
    host.write("/etc/apt/auth.conf", SECRET)
    assert sh("cat /etc/apt/auth.conf; echo ran").stdout == "ran\n"


def test_the_hosts_network_devices_are_not_listed(sh):
    assert "eth0" not in sh("ls /sys/class/net").check().stdout


def test_a_pty_can_be_opened(fwctl):
    fwctl.run("--", PYTHON, "-c", "import os; os.openpty()").check()


@either_user
@pytest.mark.parametrize("change", [
    "true",
    "rm /etc/resolv.conf",
    "mv /etc/resolv.conf /run/stub; ln -s stub /run/link; ln -s ../run/link /etc/resolv.conf",
], ids=["file", "absent", "links"])
def test_resolv_conf_is_the_sandboxes_own(sh, host, user, change):
    host.shell(f"echo '# of the host' >>/etc/resolv.conf; {change}")
    inside = sh("cat /etc/resolv.conf", "--resolver", "198.51.100.53", user=user).check().stdout
    assert "nameserver" in inside and "of the host" not in inside


def test_names_are_looked_up_in_dns_whatever_the_host_uses(sh, host):
    host.write("/etc/nsswitch.conf", "passwd: files\nhosts: resolve [!UNAVAIL=return] files\n")
    assert sh("cat /etc/nsswitch.conf").stdout == "passwd: files\nhosts: files dns\n"


@either_user
def test_the_denials_file_cannot_be_changed(sh, user):
    sh("""f=$FWCTL_DENIALS; cat $f && ! chmod 666 $f && ! (echo >>$f) && ! rm -f $f &&
          ! mv /run/fwctl /run/moved && ! touch /run/fwctl/filler""", user=user).check()


def test_read_and_write_grants(sh, host):
    host.put(host.home / "data/file", "data\n")
    host.put(host.scratch / "out/old", "")
    result = sh(f"cat ~/data/file; touch ~/data/new {host.scratch}/out/new",
                "--read", "~/data", "--write", "../scratch/out", "--read", "absent")
    assert result.stdout == "data\n"
    assert not (host.home / "data/new").exists() and (host.scratch / "out/new").exists()
    assert "not granting absent" in result.stderr


def test_a_grant_works_under_the_name_of_a_link(sh, host):
    host.put(host.scratch / "data/file", "data\n")
    (host.home / "link").symlink_to(host.scratch / "data")
    assert sh("cat ~/link/file", "--read", "~/link").stdout == "data\n"


def test_a_readable_home_does_not_show_fwctls_state(sh, host):
    host.put(host.home / ".local/state/fwctl/planted", SECRET)
    host.put(host.home / "file", "data\n")
    assert sh("cat ~/file ~/.local/state/fwctl/planted", "--read", "~").stdout == "data\n"


@pytest.mark.parametrize("flags, cwd, words", [
    ([], "/", "working directory"),
    ([], "{home}", "home folder"),
    (["--write", "~/.local"], "{workspace}", "fwctl's state"),
    (["--write", "~/.config"], "{workspace}", "fwctl's configuration"),
    (["--write", "/tmp"], "{workspace}", "fwctl's control sockets"),
    (["--read", "link"], "{workspace}", "leads out of a writable folder"),
    (["--write", "link/inner"], "{workspace}", "leads out of a writable folder"),
    (["--read", "/proc"], "{workspace}", "has its own"),
])
def test_unsafe_views_are_refused(sh, host, flags, cwd, words):
    host.put(host.home / ".config/other", "")
    host.put(host.home / ".local/other", "")
    host.put(host.scratch / "inner/file", SECRET)
    (host.workspace / "link").symlink_to(host.scratch)
    result = sh("echo ran", *flags, cwd=cwd.format(home=host.home, workspace=host.workspace))
    assert (result.status, result.stdout) == (125, "")
    assert words in result.stderr


@pytest.mark.parametrize("change", [
    "mv .git moved", "rm .envrc", "echo >>conf/policy.yaml", "mv conf moved", "echo >>audit.jsonl",
])
def test_protected_paths_cannot_be_changed_or_moved(sh, host, change):
    as_tester(host, """git init -q; mkdir dotfiles conf; echo 'version: 1' >conf/policy.yaml
                       touch dotfiles/envrc; ln -s dotfiles/envrc .envrc""")
    result = sh(f"({change}) || echo refused", "--policy", "conf/policy.yaml", log="audit.jsonl")
    assert result.stdout == "refused\n"


def test_a_git_file_is_protected(sh, host):
    file = host.put(".git", "gitdir: elsewhere\n")
    assert sh("echo >.git; rm .git || echo refused").stdout == "refused\n"
    assert file.read_text() == "gitdir: elsewhere\n"


def test_git_works_and_sees_no_placeholders(sh, host):
    as_tester(host, "git init -q; touch file")
    result = sh("""git status --short && git add -A &&
                   git -c user.name=A -c user.email=a@example.com commit -qm first""").check()
    assert result.stdout == "?? file\n"
    assert as_tester(host, "git status --short; git log --format=%s") == "first\n"


def test_a_protected_path_that_appears_is_reported(sh, host):
    result = sh("touch .envrc other").check()
    assert "would obey it: .envrc" in result.stderr
    assert result.log.records(event="end", appeared=[f"{host.workspace}/.envrc"])


# Toolchains


def test_a_command_and_its_interpreter_run_from_anywhere(fwctl, host):
    shell = host.put(host.home / "shells/dash", host.path("/usr/bin/dash").read_bytes(), 0o755)
    tool = put_program(host, host.scratch / "tools/tool", 'ls "${0%/*}"', interpreter=shell)
    host.put(host.scratch / "tools/notes", SECRET)
    assert fwctl.run("--", tool).check().stdout == "tool\n"


def test_toolchains_on_the_path_are_shown_without_credentials(sh, host):
    put_program(host, host.home / ".cargo/bin/cargo", "cat ~/.rustup/version")
    put_program(host, host.home / ".nvm/versions/node/v1/bin/node", "cat ~/.nvm/alias")
    put_program(host, host.home / "tool/bin/tool", "cat ~/tool/lib/data")
    for name in ".rustup/version", ".nvm/alias", "tool/lib/data":
        host.put(host.home / name, "works\n")
    for name in (".cargo/credentials.toml", ".nvm/versions/node/v1/etc/npmrc", "tool/notes",
                 ".local/share/keyring", ".local/bin/.netrc", "notes"):
        host.put(host.home / name, SECRET)
    folders = ".cargo/bin", ".nvm/versions/node/v1/bin", "tool/bin", ".local/bin", "", ".."
    path = ":".join([*(f"{host.home}/{folder}" for folder in folders), "/usr/bin"])
    result = sh(f"cargo; node; tool; grep -rl {SECRET} ~; touch ~/.nvm/new", env={"PATH": path})
    assert result.stdout == "works\n" * 3
    assert not (host.home / ".nvm/new").exists()


def test_a_link_in_the_workspace_cannot_put_a_folder_on_the_path(sh, host):
    host.put(host.scratch / "private/key", SECRET)
    (host.workspace / "bin").symlink_to(host.scratch / "private")
    result = sh("cat bin/key; echo ran", env={"PATH": f"{host.workspace}/bin:/usr/bin"})
    assert result.stdout == "ran\n"


# The record, and hosts that refuse


def test_the_record_holds_what_the_kernel_says(sh, host):
    log = sh("true").check().log
    for event in "start", "end":
        [record] = log.records(event=event)
        boundaries = record.get("boundaries", record)
        assert boundaries["process"] == {"namespaces": NAMESPACES, "capabilities": [],
                                         "no_new_privs": True}
        assert boundaries["syscalls"]["seccomp"] == "filter"
        assert set(boundaries["files"]["writable"]) == {
            str(host.workspace), str(host.home), "/tmp", "/var/tmp", "/run", "/proc", "/dev/pts",
            "/dev/shm"}
    assert record["peak_memory_bytes"] > 0 and "cpu_ms" in record


def test_a_masked_proc_is_named_as_the_cause(sh, host):
    host.shell("mount --bind /dev/null /proc/version")
    result = sh("echo ran")
    assert (result.status, result.stdout) == (125, "")
    assert "masked" in result.stderr and "systempaths=unconfined" in result.stderr


def test_a_failure_of_init_before_it_opens_the_network_is_named_as_the_cause(sh, host):
    host.shell("mount -o remount,bind,ro /proc")
    result = sh("echo ran")
    assert (result.status, result.stdout) == (125, "")
    assert "uid_map" in result.stderr and "listeners" not in result.stderr


def test_a_limit_on_namespaces_is_named_as_the_cause(fwctl, host):
    script = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$0" run -- echo ran'
    result = host.run("unshare", "--map-current-user", "--keep-caps", "sh", "-ec", script,
                      fwctl.program, user=TESTER, cwd=host.workspace)
    assert (result.status, result.stdout) == (125, "")
    assert "user.max_user_namespaces" in result.stderr


def test_a_seccomp_filter_is_named_as_the_cause(sh, fwctl):
    result = sh(f"{fwctl.program} run -- echo ran", "--read", fwctl.program)
    assert (result.status, result.stdout) == (125, "")
    assert "seccomp" in result.stderr

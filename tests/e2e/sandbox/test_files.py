"""The filesystem keys, the scratch space and Landlock."""

import json
import socket

import pytest

from lab.fwctl import allow
from lab.plan import ALLOWED, ROOT, TESTER

SECRET = "planted-secret"
PYTHON = "/usr/bin/python3"
CONNECT = f"{PYTHON} -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'"


@pytest.fixture
def sh(fwctl):
    """Runs a script in a new sandbox. `files` is the policy's filesystem section."""
    def run(script, *flags, files=None, process=None, **options):
        policy = {"filesystem": files or {}, "process": process or {}}
        return fwctl.run(*flags, "--", "sh", "-c", script, policy=policy, **options)
    return run


def end_record(result):
    [record] = result.log.records(event="end")
    return record


def boundary(result):
    [record] = result.log.records(event="start")
    return record.get("boundaries", record)["files"]


def require_landlock(sh, abi):
    if boundary(sh("true"))["landlock_abi"] < abi:
        pytest.skip(f"this kernel has no Landlock ABI {abi}")


def assert_refused(result, words):
    assert (result.status, result.stdout) == (125, "")
    assert words in result.stderr


# Hiding and protecting


@pytest.mark.parametrize("workspace", ["write", "read", "overlay"])
def test_a_hidden_file_is_unreadable_under_every_name(sh, host, workspace):
    secret = host.put("conf/secret", SECRET + "\n")
    (host.workspace / ".env").symlink_to("conf/secret")
    (host.workspace / "hard").hardlink_to(secret)
    bound = host.put(host.scratch / "bound here/empty", "").parent
    host.shell('mount --bind "$1" "$2"', secret.parent, bound)
    script = f"cat .env conf/secret conf/../conf/secret hard '{bound}/secret'"
    files = {"workspace": workspace, "read": [str(bound)]}
    assert sh(script, files=files).stdout == (SECRET + "\n") * 5
    assert sh(script, "--hide", ".env", files=files).check().stdout == ""


def test_hiding_beats_a_grant(sh, host):
    host.put(host.home / "data/inner/file", SECRET)
    flags = "--read", "~/data", "--write", "~/data/inner", "--hide", "absent"
    assert sh("cat ~/data/inner/file", *flags).stdout == SECRET
    assert sh("cat ~/data/inner/file; echo ran", *flags, "--hide", "~/data").stdout == "ran\n"


@pytest.mark.parametrize("change", ["mv conf moved", "rm conf/secret", "ln -sfn other .env"])
def test_a_hidden_file_stays_where_the_next_run_will_hide_it(sh, host, change):
    host.put("conf/secret", SECRET)
    (host.workspace / ".env").symlink_to("conf/secret")
    assert sh(f"{change} || echo refused", "--hide", ".env").stdout == "refused\n"


@pytest.mark.parametrize("mode", [100, 400, 0])
def test_a_closed_folder_does_not_shelter_a_hard_link(sh, host, mode):
    host.put(".env", SECRET)
    sh(f"mkdir box; ln .env box/copy; chmod {mode} box").check()
    result = sh("chmod 700 box; cat box/copy", "--hide", ".env")
    assert result.stdout == "" and "hiding all of" in result.stderr
    assert sh("chmod 700 box; cat box/copy").stdout == SECRET


def test_closing_a_hidden_files_folder_stops_the_launch(sh, host):
    host.put("conf/secret", SECRET)
    sh("ln conf/secret copy; chmod 0 conf").check()
    assert_refused(sh("cat copy", "--hide", "conf/secret"), "cannot be entered")


@pytest.mark.parametrize("path, why", [("a", "it does not exist"), ("*.a", "it matches nothing")])
def test_hiding_nothing_is_reported(sh, path, why):
    assert f"not hiding {path}: {why}\n" in sh("true", "--hide", path).stderr


def test_a_script_brings_in_only_its_interpreter_and_says_so(sh, fwctl, host):
    private = host.put(host.home / "private/deploy.sh", f"#!/bin/sh\necho {SECRET}\n")
    private.chmod(0o755)
    host.put("script", f"#!/usr/bin/env -S -u {private} sh\ncat {private}").chmod(0o755)
    result = fwctl.run("--", "./script")
    assert result.stdout == "" and "showing" not in result.stderr
    host.put("script", f"#!{private}\n").chmod(0o755)
    result = fwctl.run("--", "./script")
    assert SECRET in result.stdout and f"showing {private}" in result.stderr


def test_a_link_on_the_path_brings_its_tool_unless_it_is_writable(sh, host):
    tool = host.put(host.home / ".local/share/tool/t", "#!/bin/sh\necho ran\n")
    tool.chmod(0o755)
    notes = host.put(tool.with_name("notes"), SECRET)
    folder = host.put(host.home / ".local/bin/empty", "").parent
    (folder / "tool").symlink_to(tool)
    (folder / "notes").symlink_to(notes)
    env = {"PATH": f"{folder}:/usr/bin:/bin"}
    assert sh(f"tool; cat {notes}", env=env).stdout == "ran\n"
    assert sh("tool", "--write", str(folder), env=env).stdout == ""


def test_an_obstacle_in_a_kept_home_is_located(sh, host):
    host.put(host.home / "data/file", "")
    sh("touch ~/data", "--home", "kept").check()
    assert_refused(sh("true", "--home", "kept", "--read", "~/data"), "/fwctl/homes/kept")


def test_the_workspace_cannot_be_hidden(sh):
    assert_refused(sh("echo ran", "--hide", ".."), "holds the working directory")


@pytest.mark.parametrize("change", ["echo >>build/Makefile", "rm build/Makefile", "mv build moved"])
def test_protect_adds_to_the_list(sh, host, change):
    host.put("build/Makefile", "all:\n")
    result = sh(f"cat build/Makefile; touch build/new absent && ! ({change})",
                files={"protect": ["build/Makefile", "absent"]}).check()
    assert result.stdout == "all:\n"
    assert end_record(result)["appeared"] == [f"{host.workspace}/absent"]
    sh(change).check()


def test_odd_dotfiles_do_not_stop_the_launch(sh, host):
    host.put("tools/hooks/pre-commit", "")
    host.put(".git/config", "")
    for link, destination in [(".git/hooks", "../tools/hooks"), (".envrc", "nowhere"),
                              (".vscode", ".vscode"), (host.home / ".gitconfig", "nowhere")]:
        (host.workspace / link).symlink_to(destination)
    sh("echo >>tools/hooks/pre-commit && echo >.envrc && ! rm .git/hooks").check()
    assert (host.workspace / "tools/hooks/pre-commit").read_text() == ""
    assert not (host.workspace / "nowhere").exists()


# Sockets


@pytest.fixture
def listen(host):
    """Makes a listening Unix socket that anybody may connect to."""
    listeners = []

    def make(path):
        listeners.append(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
        listeners[-1].bind(str(path))
        listeners[-1].listen()
        path.chmod(0o666)
        return listeners[-1]
    yield make
    for listener in listeners:
        listener.close()


def test_a_granted_socket_works_and_its_neighbour_does_not(sh, host, listen):
    granted, other = listen(host.scratch / "a"), listen(host.scratch / "b")
    sh(f"{CONNECT} {host.scratch}/a && ! {CONNECT} {host.scratch}/b",
       files={"sockets": ["../scratch/a"]}).check()
    granted.accept()[0].close()
    pytest.raises(BlockingIOError, other.accept)


@pytest.mark.parametrize("entry", ["$SSH_AUTH_SOCK", "${SSH_AUTH_SOCK}"])
def test_a_sockets_variable_is_passed(sh, host, listen, entry):
    listen(host.scratch / "a")
    sh(f'{CONNECT} "$SSH_AUTH_SOCK" && test -z "$SSH"', files={"sockets": [entry, "$UNSET"]},
       env={"SSH_AUTH_SOCK": f"{host.scratch}/a", "SSH": SECRET}).check()


def test_a_socket_in_the_workspace_needs_a_grant(sh, host, listen):
    require_landlock(sh, 9)
    listener = listen(host.workspace / "a")
    assert "PermissionError" in sh(f"{CONNECT} a").stderr
    pytest.raises(BlockingIOError, listener.accept)
    sh(f"{CONNECT} a", files={"sockets": ["a"]}).check()


def test_its_own_sockets_work(fwctl):
    fwctl.run("--", PYTHON, "-c", """if True:
        import socket
        socket.socketpair()
        for path in "own", "/tmp/own", "\\0own":
            server = socket.create_server(path, family=socket.AF_UNIX)
            socket.socket(socket.AF_UNIX).connect(path)""").check()


def test_only_a_socket_can_be_granted_as_one(sh):
    assert_refused(sh("echo ran", files={"sockets": ["../scratch"]}), "not a socket")


# The workspace


def test_a_workspace_can_be_read_only(sh, host):
    host.put("out/old", "data\n")
    result = sh("cat out/old && touch out/new && ! touch new", "--workspace", "read",
                "--write", "out").check()
    assert result.stdout == "data\n" and (host.workspace / "out/new").exists()


@pytest.mark.parametrize("workspace", ["read", "overlay"])
def test_a_link_out_of_any_workspace_is_not_granted(sh, host, workspace):
    (host.workspace / "link").symlink_to(host.scratch)
    assert_refused(sh("echo ran", "--workspace", workspace, "--read", "link"), "leads out")


def test_an_overlay_is_thrown_away_and_its_changes_are_listed(sh, host):
    names = ["dir/edited", "dir/kept", "remade/file", "removed"]
    for name in names:
        host.put(name, "old\n")
    result = sh("""echo new >>dir/edited; rm -r removed remade; mkdir new remade; touch new/file
                   chmod 0 new; cat dir/edited""", "--workspace", "overlay").check()
    assert result.stdout == "old\nnew\n"
    assert host.shell('cd "$1"; grep -r ""  | sort', host.workspace).split() == [
        f"{name}:old" for name in names]
    record = end_record(result)
    assert {change["path"].removeprefix(f"{host.workspace}/"): change["change"]
            for change in record["changes"]} == {
        "dir/edited": "modified", "removed": "deleted", "remade": "replaced", "new": "added",
        "new/file": "added"}
    assert not record["changes_truncated"]


def test_the_list_of_changes_is_bounded(sh):
    record = end_record(sh("seq 1500 | xargs touch", "--workspace", "overlay").check())
    assert len(record["changes"]) == 1000 and record["changes_truncated"]


# The home


def test_a_named_home_lasts_and_is_apart(sh, host):
    host.put(host.home / "real", SECRET)
    sh("echo login >~/token", "--home", "agent").check()
    assert sh("cat ~/token ~/real", "--home", "agent").stdout == "login\n"
    assert sh("cat ~/token", "--home", "other").stdout == sh("cat ~/token").stdout == ""
    assert (host.home / ".local/state/fwctl/homes/agent/token").exists()


def test_a_named_home_can_hold_the_workspace(sh, host):
    project = host.put(host.home / "src/project/file", "data\n").parent
    for _ in range(2):
        assert sh("cat file", "--home", "agent", cwd=project).stdout == "data\n"


def test_a_link_in_a_named_home_is_not_followed(sh, host):
    host.put(host.home / ".ssh/known_hosts", "host key\n")
    host.put(host.home / "data/inner/file", "")
    outside = host.put(host.scratch / "outside/file", "").parent
    sh(f"rm -r ~/.ssh; ln -s {outside} ~/.ssh; ln -s {outside} ~/data", "--home", "a").check()
    sh("true", "--home", "a").check()
    assert_refused(sh("echo ran", "--home", "a", "--read", "~/data/inner"), "in its way")
    assert [path.name for path in outside.iterdir()] == ["file"]


def test_known_hosts_is_a_copy_and_keys_are_absent(sh, host):
    known = host.put(host.home / ".ssh/known_hosts", "host key\n")
    host.put(host.home / ".ssh/id_ed25519", SECRET)
    assert sh("echo new >>~/.ssh/known_hosts; cat ~/.ssh/*").stdout == "host key\nnew\n"
    assert known.read_text() == "host key\n"
    assert sh("cat ~/.ssh/*", "--hide", "~/.ssh").stdout == ""


@pytest.mark.parametrize("change", ["true", f"sed -i /^{TESTER.name}:/d /etc/passwd"],
                         ids=["listed", "unlisted"])
def test_the_passwd_entry_names_the_home(sh, host, change):
    home = host.put(host.scratch / "elsewhere/file", "").parent
    host.shell(change)
    result = sh("echo ~; getent passwd $(id -u) | cut -d: -f6; id -un", env={
        "HOME": str(home), "USER": TESTER.name})
    assert result.stdout.split() == [str(home), str(home), TESTER.name]


def test_ssh_obeys_roots_included_files(sh, host, internet):
    key = host.put("key", internet.forge.client_key, mode=0o600)
    host.put(host.home / ".ssh/known_hosts", f"{ALLOWED.name} {internet.forge.host_key}")
    host.shell(f"""mkdir -p /etc/ssh/ssh_config.d; cd /etc/ssh
                   echo 'Include /etc/ssh/ssh_config.d/*.conf' >ssh_config
                   echo 'Include inner' >ssh_config.d/site.conf
                   echo 'IdentityFile {key}' >inner""")
    sh(f"git clone -q git@{ALLOWED.name}:project.git", *allow(f"{ALLOWED.name}:22")).check()


# The scratch space


def test_scratch_space_is_one_and_bounded(sh):
    result = sh("""for place in /tmp ~ /dev/shm /run .; do
                       head -c 1700K /dev/zero >$place/file && echo fits; done""",
                "--disk", "8MiB", "--workspace", "overlay")
    assert result.stdout == "fits\n" * 4
    assert boundary(result)["scratch_bytes"] == 8 << 20
    assert end_record(result)["scratch_full"] and "limits.disk" in result.stderr


def test_empty_files_are_bounded_too(sh):
    result = sh("cd /tmp; seq 3000 | xargs touch 2>/dev/null", "--disk", "8MiB")
    assert result.status != 0 and "limits.disk" in result.stderr


def test_scratch_space_has_a_default_bound(sh):
    result = sh("stat -fc '%b %S %c' /tmp").check()
    blocks, size, inodes = map(int, result.stdout.split())
    assert boundary(result)["scratch_bytes"] == blocks * size <= 8 << 30
    assert boundary(result)["scratch_inodes"] == inodes > 0
    assert "limits.disk" not in result.stderr


# The system


def test_programs_run_where_usr_is_split(fwctl, host):
    script = """mkdir /tmp/new; mount -t tmpfs -o mode=755 none /tmp/new; cd /tmp/new
        for path in /bin /lib* /etc /dev /proc /sys "$1" "$2"; do
            mkdir -p ".$path"; mount --rbind "$path/" ".$path"; done
        mkdir -p usr/bin old; mkdir -m 1777 -p tmp; cp "$3" usr/bin/fwctl
        pivot_root . old; cd "$1"
        exec /bin/setpriv --reuid "$4" --regid "$4" --clear-groups /usr/bin/fwctl run -- \\
            /bin/sh -c 'test ! -L /bin && ls /usr/bin'"""
    result = host.run("unshare", "-m", "sh", "-ec", script, "sh", host.workspace, host.home,
                      fwctl.program, str(TESTER.uid), user=ROOT, env={"HOME": str(host.home)})
    assert result.check().stdout == "fwctl\n"


# Landlock


def test_standard_descriptors_reopen_only_as_they_were_opened(sh, host):
    require_landlock(sh, 3)
    source, sink = host.put(host.scratch / "in", "data\n"), host.put(host.scratch / "out", "")
    with open(source) as stdin, open(sink, "w") as stdout:
        sh("cat /dev/stdin >/dev/stdout && ! (echo changed >/dev/stdin)", stdin=stdin,
           stdout=stdout).check()
    assert source.read_text() == sink.read_text() == "data\n"


@pytest.mark.parametrize("process", [{}, {"commands": ["sh", "mkdir", "ln"]}])
def test_files_can_be_linked_across_folders(sh, process):
    sh("mkdir a b; : >a/file; ln a/file b/file", process=process).check()


def test_a_nested_sandbox_can_mount_but_not_uncover(sh, host):
    host.put(".env", SECRET)
    result = sh("unshare -rm sh -c 'mount -t tmpfs none /tmp && ! umount .env && cat .env'",
                "--hide", ".env", process={"nested": True}).check()
    assert result.stdout == "" and boundary(result)["landlock_abi"] == 0


def test_only_listed_commands_run(sh, host):
    host.put("script", "#!/usr/bin/env bash\necho script\n", mode=0o755)
    host.put("tools/tool", "#!/bin/sh\necho tool\n", mode=0o755)
    script = "./script; tools/tool; uname; cp /bin/uname copy; ./copy"
    assert sh(script).stdout.split() == ["script", "tool", "Linux", "Linux"]
    result = sh(script, process={"commands": ["sh", "cp", "./script", "./tools"]})
    assert result.stdout.split() == ["script", "tool"]
    assert sh("echo ran", process={"commands": ["uname"]}).status == 126


def test_an_unknown_command_is_an_error(sh):
    assert_refused(sh("echo ran", process={"commands": ["sh", "no-such"]}), "no-such")


def test_a_kernel_without_landlock_loses_only_that_layer(fwctl, host):
    def run(*flags):
        return host.run("strace", "-fo/dev/null", "--trace=landlock_create_ruleset",
                        "--inject=landlock_create_ruleset:error=ENOSYS", fwctl.program, "run",
                        *flags, "--", "echo", "ran", user=TESTER, cwd=host.workspace,
                        env={"ASAN_OPTIONS": "detect_leaks=0"})

    assert run("--log", "log").check().stdout == "ran\n"
    start = json.loads((host.workspace / "log").read_text().splitlines()[0])
    assert start.get("boundaries", start)["files"]["landlock_abi"] == 0
    assert_refused(run("--policy", host.put("p.yaml", "process: {commands: [echo]}")), "Landlock")


# Under `up`


@pytest.fixture
def entry(fences, host):
    """Runs a script as the entry point of a fence on the lab's host."""
    def run(policy, script, **options):
        fence = fences.make("shared")
        fence.write(json.dumps(policy))
        return fences.as_root(*fence.command("--user", TESTER.name), "--", "sh", "-c", script,
                              cwd=host.workspace, **options)
    return run


def test_up_restricts_only_commands_without_a_filesystem_key(entry, host):
    host.put(host.home / "file", "data\n")
    assert entry({"process": {"commands": ["sh", "cat"]}}, "cat ~/file; uname").stdout == "data\n"


@pytest.mark.parametrize("workspace", ["write", "read"])
def test_up_renders_the_default_view(entry, host, workspace):
    host.put(host.home / "data/file", "data\n")
    host.put(host.home / ".nvm/bin/node", "#!/bin/sh\necho node\n", mode=0o755)
    for name in "secret", ".nvm/.npmrc":
        host.put(host.home / name, SECRET)
    result = entry({"filesystem": {"read": ["~/data"], "workspace": workspace}},
                   """cat ~/data/file ~/secret ~/.nvm/.npmrc; node; touch new ~/data/new
                      : >/dev/null && touch /tmp/new && id -un""",
                   env={"PATH": f"{host.home}/.nvm/bin:/usr/bin"})
    assert result.stdout.split() == ["data", "node", TESTER.name]
    assert (host.workspace / "new").exists() == (workspace == "write")
    assert not (host.home / "data/new").exists()


@pytest.mark.parametrize("section, key, value", [
    ("filesystem", "workspace", "overlay"), ("filesystem", "home", "agent"),
    ("filesystem", "hide", ["x"]), ("filesystem", "protect", ["x"]),
    ("filesystem", "sockets", ["x"]), ("limits", "disk", "1GiB"),
    ("filesystem", "read", ["inner"]),
])
def test_up_refuses_what_needs_a_mount(entry, host, section, key, value):
    host.put("inner/file", "")
    result = entry({section: {key: value}}, "echo ran")
    assert result.status != 0 and result.stdout == ""
    assert f"{section}.{key}" in result.stderr


def test_var_tmp_is_scratch_space(fwctl, host):
    beside = host.scratch / "new"
    script = f"ls /var/tmp; install -D /dev/null {beside}; stat -c %d /tmp /var/tmp | uniq"
    [lab, _] = fwctl.run("--", "sh", "-ec", script).check().stdout.split()
    assert lab == host.scratch.parts[3] and not beside.exists()

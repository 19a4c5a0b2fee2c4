"""A command of `fwctl exec` is confined as that of `run` is, and many leave nothing behind."""

import contextlib
import os
import pathlib
import re

import pytest

from lab.cgroups import Cgroups, own_folders
from lab.fwctl import GATE, INIT
from lab.live import Live, StatusLines
from lab.plan import ALLOWED, TESTER
from lab.trial import is_sanitized
from lab.waiting import wait_until

BOUNDS = """
grep -E '^(Uid|Gid|Groups|Cap...|NoNewPrivs|Seccomp|Seccomp_filters):' /proc/self/status
cat /proc/self/limits /proc/self/cgroup /proc/self/oom_score_adj
readlink /proc/self/ns/*
ls /proc/self/fd
env | sort
unshare -U true; echo unshare $?
"""


def test_its_bounds_are_those_of_the_sandboxs_own_command(fwctl):
    run = fwctl.start("--", "sh", "-c", BOUNDS + "echo ready; exec sleep 600",
                      policy={"limits": {"open_files": 99, "file_size": "1MiB"}})
    run.wait_for_stdout("ready")
    shown = fwctl("exec", "--", "sh", "-c", BOUNDS + "echo ready").check().stdout
    assert shown == run.stdout
    for words in "CapBnd:\t0000000000000000", "Seccomp:\t2", "NoNewPrivs:\t1", " 99 ", "unshare 1":
        assert words in shown


def test_it_is_in_the_sandboxs_cgroup_and_refused_at_its_limit(fwctl):
    if "pids" not in own_folders():
        pytest.skip("this machine has no cgroup v1 for pids")
    with contextlib.closing(Cgroups()) as cgroups:
        cgroups.delegate(TESTER)
        live = Live(fwctl, "--pids", "3", preexec_fn=cgroups.enter)
        live.start("sleep", "600")
        wait_until(lambda: live.processes("sleep"), "the command")
        result = live.exec("true")
        live.down().check()
    assert result.status == 125 and "limits.pids" in result.stderr


@pytest.mark.slow
def test_one_command_too_many_is_refused(fwctl, host):
    if is_sanitized(fwctl.program):
        pytest.skip("so many clients take too much memory under AddressSanitizer")
    live = Live(fwctl)
    host.start("sh", "-c", 'for _ in $(seq 256); do "$0" exec -- sleep 600 & done; wait',
               fwctl.program, user=TESTER)
    live.log.wait_for_many(256, event="exec")
    result = live.exec("true")
    assert result.status == 125 and "runs 256 commands already" in result.stderr
    live.down().check()
    assert len(live.log.records(event="exit")) == 256


def test_landlock_holds_it_to_the_listed_programs(fwctl):
    live = Live(fwctl, policy={"process": {"commands": ["sh", "ls"]}})
    live.exec("ls").check()
    assert live.exec("/usr/bin/id").status == live.exec("sh", "-c", "/usr/bin/id").status == 126


def test_it_has_a_placeholder_for_a_secret_and_cannot_be_given_the_value(fwctl):
    env = {"API_KEY": "made-up-value-0123456789"}
    live = Live(fwctl, "--allow", ALLOWED.name, env=env,
                policy={"secrets": [{"env": "API_KEY", "hosts": [ALLOWED.name]}]})
    assert live.exec("printenv", "API_KEY", env=env).check().stdout.strip() != env["API_KEY"]
    assert env["API_KEY"] not in live.exec("sh", "-c", "cat /proc/*/environ", env=env).stdout
    refused = live.exec("printenv", flags=["--env", "API_KEY"], env=env)
    assert (refused.status, refused.stdout) == (125, "") and "is a secret" in refused.stderr


def test_only_the_owner_is_answered(fwctl, host):
    """Root gets past the socket's permissions, and so meets the supervisor's own check."""
    live = Live(fwctl)
    ask = ["/usr/bin/python3", "-c", """if True:
        import socket, sys
        control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        control.connect(sys.argv[1])
        try:
            control.send(bytes([6, 0, 0, 0]))
            print(bool(control.recv(64)))
        except ConnectionError:
            print(False)""", live.control_socket()]
    assert host.run(*ask, user=TESTER).stdout == "True\n"
    assert host.run(*ask).stdout == "False\n"
    stranger = TESTER._replace(name="stranger", uid=TESTER.uid + 1)
    assert "PermissionError" in host.run(*ask, user=stranger).stderr


def test_the_workload_cannot_reach_the_control_socket(fwctl, host):
    folder = host.put(host.scratch / "run/file", "").parent
    folder.chmod(0o700)
    env = {"XDG_RUNTIME_DIR": folder}
    granted = fwctl.run("--detach", "--write", folder, env=env)
    assert granted.status == 125 and "control sockets" in granted.stderr
    live = Live(fwctl, "--read", fwctl.program, env=env)
    path = folder / f"fwctl/{live.id}.sock"
    assert path.is_socket()
    assert live.exec("test", "-e", path, env=env).status == 1
    nested = live.exec(fwctl.program, "exec", live.id, "--", "true", env=env,
                       flags=["--env", "XDG_RUNTIME_DIR"])
    assert nested.status == 125 and len(live.log.records(event="exec")) == 2


def test_no_process_inside_holds_a_descriptor_of_the_callers(fwctl, host):
    live = Live(fwctl)
    master, slave = os.openpty()
    with open(master), open(slave) as terminal, open(host.scratch / "out", "w") as out, \
            open(host.scratch / "extra", "w") as extra, StatusLines() as lines:
        client = live.start("sleep", "600", flags=lines.flags, stdin=terminal, stdout=out,
                            pass_fds=[extra.fileno(), lines.fd])
        command, = wait_until(lambda: live.processes("sleep"), "the command")
        callers = files_of(client.popen.pid, [0, 1, 2, extra.fileno()])
        callers |= files_of("self", [lines.fd])
        for process in command, command.parent(), *live.processes(INIT):
            assert callers.isdisjoint(files_of(process.pid))
    for process in "1", "$PPID":
        assert "Permission denied" in live.exec("sh", "-c", f"cat /proc/{process}/fd/0").stderr


def files_of(pid, numbers=None):
    folder, found = pathlib.Path(f"/proc/{pid}/fd"), set()
    for number in numbers or os.listdir(folder):
        try:
            status = (folder / str(number)).stat()
            found.add((status.st_dev, status.st_ino))
        except FileNotFoundError:
            continue
    return found


@pytest.mark.slow
@pytest.mark.parametrize("is_one_host", [False, True], ids=["different-hosts", "one-host"])
def test_fifty_at_once_keep_their_streams_and_denials_apart(fwctl, is_one_host):
    """Every third one meets no denial. All start when their input ends."""
    live = Live(fwctl)
    script = 'seq -f "$1 %g" 3000; cat; [ -z "$2" ] || curl -s "$2:81" >&2; echo "end $1" >&2'
    hosts = [f"203.0.113.{100 if is_one_host else 100 + n}" if n % 3 else "" for n in range(50)]
    lines = [StatusLines() for _ in hosts]
    reader, writer = os.pipe()
    with open(reader) as start, open(writer, "w"):
        clients = [live.start("sh", "-c", script, "sh", n, hosts[n], stdin=start,
                              flags=["--quiet", "--fail-on-deny", *lines[n].flags],
                              pass_fds=[lines[n].fd]) for n in range(50)]
        wait_until(lambda: len(live.processes("cat")) == 50, "all to run", timeout=60, interval=0.2)
    for n, client in enumerate(clients):
        client.wait()
        with lines[n]:
            ready, *denials, _ = lines[n].read()
        assert client.stdout == "".join(f"{n} {i}\n" for i in range(1, 3001))
        assert client.stderr.count("end ") == 1 and client.stderr.endswith(f"end {n}\n")
        assert set(re.findall(r"203[.\d]+", client.stderr)) == {hosts[n]} - {""}
        assert [(line["host"], line.get("exec")) for line in denials] == (
            [(hosts[n], ready["exec"])] if hosts[n] else [])
        assert client.status == (123 if hosts[n] else 0)


@pytest.mark.slow
def test_ten_thousand_leave_memory_and_descriptors_flat(fwctl, host):
    live = Live(fwctl)
    processes = [live.processes(name)[0] for name in ("fwctl", GATE, INIT)]

    def run(count):
        host.shell('seq $1 | xargs -P4 -I. "$2" exec "$3" -- true', count, fwctl.program, live.id,
                   user=TESTER, timeout=600)
        wait_until(lambda: not processes[2].children(), "the last leader to go")
        return [process.memory_info().rss for process in processes]

    descriptors = [process.num_fds() for process in processes]
    count = 100 if is_sanitized(fwctl.program) else 10_000
    before, after = run(100), run(count)
    wait_until(lambda: all(p.num_fds() <= most for p, most in zip(processes, descriptors)),
               "the descriptors to be closed")
    if not is_sanitized(fwctl.program):  # it holds freed memory back
        assert max(late - early for early, late in zip(before, after)) < 256 << 10
    assert len(live.log.records(event="exit", exit_code=0)) == 100 + count

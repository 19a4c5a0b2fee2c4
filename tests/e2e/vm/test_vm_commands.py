"""A command in a guest: its status, streams, signals and terminal, and how the guest ends."""

import contextlib
import hashlib
import random
import signal
import socket

import psutil
import pytest

from lab.live import StatusLines
from lab.plan import TESTER
from lab.process import is_dead
from lab.terminal import CTRL_C, CTRL_Z, PROMPT, Terminal
from lab.vm import MONITOR, PATIENCE
from lab.waiting import wait_until

NOISE = random.Random(1).randbytes(6 << 20)
SIGNALS = ["INT", "QUIT", "HUP", "USR1", "USR2", "ALRM", "WINCH"]
COUNT_SIGNALS = f"""
for name in {" ".join(SIGNALS)}; do trap "echo $name" $name; done
trap 'echo TERM; exit 7' TERM
echo ready
while :; do (trap '' INT QUIT HUP; exec sleep 0.1) & wait $!; done 2>/dev/null
"""


def outside(vms, script, *arguments):
    """Runs bash as the user, with fwctl on the PATH."""
    env = {"PATH": f"{vms.fwctl.program.parent}:/usr/bin:/bin"}
    return vms.host.run("bash", "-c", script, "bash", *arguments, user=TESTER, env=env,
                        cwd=vms.host.workspace, timeout=PATIENCE)


def await_monitor(processes):
    def find():
        with contextlib.suppress(psutil.NoSuchProcess):
            return next((process for process in processes() if process.name() == MONITOR), None)
    return wait_until(find, "the monitor", PATIENCE)


def send_each_signal(process):
    process.wait_for_stdout("ready\n", PATIENCE)
    for name in SIGNALS:
        process.popen.send_signal(signal.Signals[f"SIG{name}"])
        process.wait_for_stdout(f"{name}\n", PATIENCE)
    process.popen.terminate()
    assert process.wait(PATIENCE).status == 7, process
    assert process.stdout.split() == ["ready", *SIGNALS, "TERM"]


@pytest.fixture
def terminal(host, program):
    with contextlib.closing(Terminal(host, program)) as terminal:
        yield terminal


def ask(terminal, line, answer):
    terminal.type(line + "\n")
    return terminal.expect(answer, PATIENCE)


def check_statuses(guest):
    guest.host.put("data", "")
    assert guest.exec("sh", "-c", "exit 42").status == 42
    assert guest.exec("sh", "-c", "kill -USR1 $$").status == 128 + signal.SIGUSR1
    assert guest.exec("./data").status == 126
    missing = guest.exec("no-such-\033program")
    assert missing.status == 127 and "no-such-" in missing.stderr and "\033" not in missing.stderr
    assert guest.exec("true", flags=["--cwd", "/absent"]).status == 125


def check_streams(vms, guest):
    def shell(script):
        return outside(vms, f'x() {{ fwctl exec {guest.id} -- "$@"; }}; {script}').check().stdout

    vms.host.put("noise", NOISE)
    vms.host.put("list", "a\nb\nc\nd\n")
    assert shell("cat noise | x cat | sha256sum").split()[0] == hashlib.sha256(NOISE).hexdigest()
    assert shell("x yes | head -n 1; echo ${PIPESTATUS[0]}") == "y\n141\n"
    assert shell("x sh -c 'echo 1; echo 2 >&2; echo 3 >/dev/stdout' 2>&1") == "1\n2\n3\n"
    assert shell("x cat <&-; x true >&- 2>&-; echo $?") == "0\n"
    assert shell("while read l; do x echo $l; done <list") == "a\nb\nc\nd\n"
    assert shell("cat list | while read l; do x echo $l; done") == "a\nb\nc\nd\n"
    assert shell("{ x sh -c 'read l'; cat; } <list") == "b\nc\nd\n"


def check_lives(guest):
    first, second = (guest.start("sh", "-c", script) for script in (
        "mkfifo /tmp/meet; echo made; cat /tmp/meet",
        "until [ -p /tmp/meet ]; do sleep 0.1; done; echo met >/tmp/meet"))
    assert first.wait(PATIENCE).stdout == "made\nmet\n" and second.wait(PATIENCE).status == 0

    left = guest.shell("sleep 1000 >/dev/null 2>&1 & echo $!").strip()
    late = guest.exec("sh", "-c", "trap '' TERM; setsid sleep 2000 & sleep 2000",
                      flags=["--timeout", "2s"])
    assert late.status == 124, late
    wait_until(lambda: guest.exec("pgrep", "-x", "sleep").stdout.split() == [left],
               "only the earlier command's process to be left", PATIENCE)
    send_each_signal(guest.start("sh", "-c", COUNT_SIGNALS))


def check_terminal(terminal, command):
    """`command` starts an interactive bash."""
    modes = terminal.modes
    ask(terminal, f"{command} env PS1='in''ner> ' bash --norc --noediting -i", "inner> ")
    ask(terminal, "stty size", "24 80")
    ask(terminal, "until [ \"$(stty size)\" = '30 100' ]; do sleep 0.1; done; echo re''sized", "\n")
    terminal.resize(30, 100)
    terminal.expect("resized", PATIENCE)
    ask(terminal, "sh -c 'echo wai\"\"ting; exec cat'", "waiting")
    terminal.type(CTRL_Z)
    terminal.expect("Stopped.*\n.*inner> ", PATIENCE)
    ask(terminal, "fg", "exec cat")
    ask(terminal, "twice", r"twice\s+twice")
    terminal.type(CTRL_C)
    terminal.expect("inner> ", PATIENCE)
    ask(terminal, "echo status $?", "status 130")

    ask(terminal, "exec sh -c 'echo wai\"\"ting; read line; exit $line'", "waiting")
    terminal.type(CTRL_Z)
    terminal.expect(f"Stopped.*\n.*{PROMPT}", PATIENCE)
    assert terminal.modes == modes
    terminal.type("fg\n")
    terminal.wait_until_raw()
    ask(terminal, "9", PROMPT)
    assert terminal.run("echo $?") == "9\n" and terminal.modes == modes
    terminal.resize(24, 80)


def test_commands_in_a_live_guest(vms, terminal):
    guest = vms.live()
    check_statuses(guest)
    check_streams(vms, guest)
    check_lives(guest)
    check_terminal(terminal, f"fwctl exec {guest.id} --")

    running = guest.start("sh", "-c", "trap 'echo bye; exit 3' TERM; echo up; sleep 1000 & wait")
    running.wait_for_stdout("up", PATIENCE)
    guest.down().check()
    assert running.wait(PATIENCE).status != 0 and not guest.processes(MONITOR)
    assert guest.log.records(event="end", exit_code=0)


@pytest.mark.sanitized
def test_a_slow_reader_loses_nothing_and_unread_input_stays(vms, host):
    """The sockets are as Node gives them to a child, and are the caller's to use afterwards."""
    size = len(NOISE) - 1000
    ours, theirs = socket.socketpair()
    with ours, theirs, open(host.put("noise", NOISE), "rb", buffering=0) as noise:
        ours.settimeout(PATIENCE)
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 8192)
        process = vms.start("--", "sh", "-c", f"head -c {size}; touch done; exit 3",
                            stdin=noise, stdout=theirs)
        heard = b""
        for goal in size - 100000, size:
            while len(heard) < goal:
                heard += ours.recv(min(65536, goal - len(heard)))
            wait_until((host.workspace / "done").exists, "the command's last step", PATIENCE)
        assert process.wait(PATIENCE).status == 3 and heard == NOISE[:size]
        assert noise.read() == NOISE[size:]
        theirs.sendall(b"more")
        assert ours.recv(10) == b"more"


def test_output_that_cannot_be_written_is_a_failure(vms):
    with open("/dev/full", "w") as full:
        run = vms.run("--", "echo", "lost", stdout=full)
    assert run.status == 125 and "No space left on device" in run.stderr, run


def test_each_signal_arrives_once(vms):
    with StatusLines() as status:
        send_each_signal(vms.start(*status.flags, "--", "sh", "-c", COUNT_SIGNALS,
                                   pass_fds=[status.fd]))
        assert status.read()[-1]["exit_code"] == 7


def test_the_terminal(vms, terminal):
    command = " ".join(["fwctl run", *vms.flags(), "--"])
    terminal.type(f"{command} sleep 1000\n")
    await_monitor(terminal.processes)
    booting = terminal.processes()
    terminal.type(CTRL_C)
    terminal.expect(PROMPT, PATIENCE)
    assert terminal.run("echo $?") == "130\n"
    wait_until(lambda: all(map(is_dead, booting)), "the guest to go")
    check_terminal(terminal, command)


def test_a_job_in_the_background_leaves_the_keys_to_the_shell(vms, host, terminal):
    command = " ".join(["fwctl run", *vms.flags(), "--"])
    terminal.run(f"{command} sh -c 'echo up; cat' >out &")
    out = host.workspace / "out"
    wait_until(lambda: out.exists() and out.read_text(), "the command", PATIENCE)
    # The line lies unread while the shell is busy.
    ask(terminal, "sleep 1\necho for the 'sh'ell", "for the shell")
    ask(terminal, "fg", ">.?out")
    ask(terminal, "typed", "typed")
    terminal.type("\x04")
    terminal.expect(PROMPT, PATIENCE)
    assert terminal.run("echo $?") == "0\n"
    assert out.read_text() == "up\ntyped\n"


def test_the_timeout_ends_a_guest_that_does_not_answer(vms):
    process = vms.start("--timeout", "3s", "--", "sleep", "1000")
    monitor = await_monitor(lambda: psutil.Process(process.popen.pid).children(recursive=True))
    wait_until(lambda: process.log.records(event="start"), "the boot", PATIENCE)

    def has_ended():
        with contextlib.suppress(psutil.NoSuchProcess):
            monitor.suspend()  # again and again, since init wakes all that it wants to end
        return not process.running

    wait_until(has_ended, "fwctl to end", PATIENCE)
    assert process.wait().status == 124 and is_dead(monitor), process


def test_a_panic_is_reported_to_all_who_wait(vms):
    process = vms.start("--root", "--", "sh", "-c", "echo up; sleep 1000")
    process.wait_for_stdout("up", PATIENCE)
    crash = r"printf '<0>last\033[2Jwords\n' >/dev/kmsg; echo c >/proc/sysrq-trigger"
    command = vms.fwctl("exec", "--", "sh", "-c", crash, timeout=PATIENCE)
    for each in command, process.wait(PATIENCE):
        assert each.status == 125 and "\033" not in each.stderr, each
        assert "fwctl: console: " in each.stderr and "Kernel panic" in each.stderr, each
        assert "the guest has stopped" in each.stderr


def test_nothing_is_left_after_sigkill(vms, host):
    process = vms.start("--", "sh", "-c", "echo up; sleep 1000")
    process.wait_for_stdout("up", PATIENCE)
    family = psutil.Process(process.popen.pid).children(recursive=True)
    assert MONITOR in [member.name() for member in family]
    process.popen.kill()
    wait_until(lambda: all(map(is_dead, family)), "every process to go", PATIENCE)
    assert host.shell("find /run /tmp -user $1 ! -type d", TESTER.name) == ""

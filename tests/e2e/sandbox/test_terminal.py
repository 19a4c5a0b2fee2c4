"""`fwctl run` and `fwctl exec` in a real terminal, started from an interactive shell."""

import contextlib

import pytest
from psutil import STATUS_STOPPED

from lab.terminal import CTRL_C, CTRL_Z, PROMPT, Terminal
from lab.waiting import wait_until

INNER = "inner> "

# It is typed, so its echo must not look like its prompt.
INNER_SHELL = "--env PS1=inner'> ' -- bash --norc --noediting"


@pytest.fixture
def terminal(host, program):
    with contextlib.closing(Terminal(host, program)) as terminal:
        yield terminal


@pytest.fixture(params=["run", "exec"])
def inside(request, terminal):
    """The words that start a command in a sandbox."""
    if request.param == "exec":
        terminal.run("fwctl run --detach")
    return f"fwctl {request.param}"


def streams(terminal, host, redirection, prefix="fwctl run --"):
    """The device and inode of each standard descriptor."""
    terminal.run(f"{prefix} sh -c '(stat -Lc %d:%i /proc/$$/fd/[012] >ids); :' {redirection}")
    return (host.workspace / "ids").read_text().split()


@pytest.mark.parametrize("redirection, replaced", [
    ("", [True, True, True]),
    ("2>file", [True, True, False]),
    (">file", [False, False, False]),
    ("<file", [False, False, False]),
])
def test_it_has_a_pty_of_its_own_only_when_interactive(terminal, host, redirection, replaced):
    host.put("file", "")
    inside = streams(terminal, host, redirection)
    outside = streams(terminal, host, redirection, prefix="")
    assert [ours != theirs for ours, theirs in zip(inside, outside)] == replaced


def test_the_pty_is_its_controlling_terminal(terminal, inside):
    assert terminal.run(f"{inside} -- sh -c 'tty >/dev/tty'") == "/dev/pts/0\n"


def test_the_size_is_copied_and_followed(terminal, inside):
    terminal.resize(30, 100)
    terminal.type(inside + """ -- sh -c 'trap "stty size" WINCH; stty size
                                         while :; do sleep 0.05; done'\n""")
    terminal.expect("30 100")
    terminal.resize(41, 123)
    terminal.expect("41 123")


def test_ctrl_c_interrupts_the_workload(terminal, inside):
    terminal.type(f"{inside} -- sleep 600\n")
    terminal.process("sleep")
    terminal.type(CTRL_C)
    terminal.expect(PROMPT)
    assert terminal.run("echo $?") == "130\n"


def test_a_raw_workload_gets_control_keys_as_bytes(terminal, inside):
    terminal.type(f"{inside} -- sh -c 'stty raw -echo; od -An -N2 -tx1'\n")
    terminal.process("od")
    terminal.type(CTRL_C + CTRL_Z)
    terminal.expect("03 1a")


def test_ctrl_z_stops_the_whole_sandbox_and_fg_resumes_it(terminal, inside):
    terminal.type(f"{inside} -- sh -c 'setsid sleep 600 & exec tr a-z A-Z'\n")
    terminal.process("tr")
    terminal.process("sleep")
    terminal.type(CTRL_Z)
    terminal.expect(f"(?s)Stopped.*{PROMPT}")
    terminal.process("sleep", STATUS_STOPPED)
    assert not terminal.is_raw
    assert terminal.run("echo outside") == "outside\n"

    terminal.type("fg\n")
    terminal.wait_until_raw()
    terminal.process("sleep")
    terminal.type("inside\n")
    terminal.expect("INSIDE")


def test_a_shell_inside_has_job_control(terminal, inside):
    assert "job control" not in terminal.run(f"{inside} {INNER_SHELL}", INNER)
    terminal.type("sleep 600\n")
    terminal.process("sleep")
    terminal.type(CTRL_Z)
    terminal.expect(f"(?s)Stopped.*{INNER}")
    terminal.run("bg", INNER)
    assert "Running" in terminal.run("jobs", INNER)
    terminal.run("kill -STOP %1; wait %1", INNER)
    terminal.process("sleep", STATUS_STOPPED)
    terminal.type("fg\n")
    terminal.process("sleep")
    terminal.type(CTRL_C)
    terminal.expect(INNER)
    terminal.run("exit 7")
    assert terminal.run("echo $?") == "7\n"


@pytest.mark.tools
def test_vim_edits_a_file_and_can_be_suspended(terminal, inside, host):
    terminal.type(f"{inside} -- vim -u NONE -N notes\n")
    terminal.expect(r"\[New")
    terminal.type("ifirst\x1b" + CTRL_Z)
    terminal.expect(f"(?s)Stopped.*{PROMPT}")
    terminal.resize(33, 99)
    terminal.type("fg\n")
    terminal.expect("first")
    terminal.type(":put =&lines . 'x' . &columns\r:wq\r")
    terminal.expect(PROMPT)
    assert (host.workspace / "notes").read_text() == "first\n33x99\n"


def test_in_the_background_it_runs_and_leaves_the_terminal_alone(terminal, inside):
    modes = terminal.modes
    terminal.run(f"{inside} -- tr a-z A-Z &")
    terminal.process("tr")
    assert terminal.modes == modes
    assert "Running" in terminal.run("jobs")

    terminal.type("fg\n")
    terminal.wait_until_raw()
    terminal.type("inside\n")
    terminal.expect("INSIDE")


@pytest.mark.parametrize("flags, ending", [
    ("", "exit"), ("", "kill -KILL $$"), ("--timeout 1s", "sleep 600"),
], ids=["exit", "killed", "timeout"])
def test_the_modes_are_restored_at_exit(terminal, inside, flags, ending):
    terminal.run("stty erase ^H -ixon")
    modes = terminal.modes
    shown = terminal.run(f"{inside} {flags} -- sh -c 'stty -a; stty raw -echo; {ending}'")
    assert "erase = ^H" in shown
    assert terminal.modes == modes


def test_the_last_output_is_not_lost(terminal, inside):
    assert terminal.run(f"{inside} -- seq 20000").split() == list(map(str, range(1, 20001)))


@pytest.mark.parametrize("redirection", ["", "| cat"], ids=["own-pty", "shared"])
def test_nothing_is_pushed_into_the_outer_input(terminal, inside, host, redirection):
    host.put("push.py", """if True:
        import errno, fcntl, termios
        try:
            for byte in b"touch pushed\\n":
                fcntl.ioctl(0, termios.TIOCSTI, bytes([byte]))
        except OSError as error:
            print(errno.errorcode[error.errno])""")
    assert terminal.run(f"{inside} -- /usr/bin/python3 push.py {redirection}") == "EPERM\n"
    assert terminal.run("ls") == "push.py\n"


def test_a_timeout_holds_while_fwctl_is_stopped(terminal, host):
    terminal.run("fwctl run --timeout 2 -- sh -c 'kill -TSTP $$; sleep 600'")
    assert host.run("pgrep", "-f", "^sh -c kill -TSTP").status == 0
    wait_until(lambda: host.run("pgrep", "-f", "^sh -c kill -TSTP").status == 1, "the timeout")

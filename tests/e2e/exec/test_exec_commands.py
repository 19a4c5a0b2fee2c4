"""How a command of `fwctl exec` starts and ends, and what it leaves."""

import os
import signal

import pytest

from lab.fwctl import GATE, GATE_STOPPED, INIT
from lab.live import Live
from lab.process import is_dead
from lab.waiting import wait_until

# Each has three processes named sleep once it says "ready".
TREES = {
    "children": "sleep 600 & sleep 600 &",
    "sessions": "setsid sleep 600 & (setsid sh -c 'sleep 600 &' &);",
    "deaf": "trap '' TERM; sleep 600 & (setsid sleep 600 &);",
    "stopped": "sleep 600 & kill -STOP $!; sleep 600 & kill -STOP $PPID;",
}


@pytest.fixture
def live(fwctl):
    return Live(fwctl)


@pytest.fixture
def bystanders(live):
    """A running command, and what another has left. Both must outlast the test."""
    live.exec("sh", "-c", "tail -f /dev/null >/dev/null 2>&1 &").check()
    running = live.start("tail", "-f", "/dev/null")
    wait_until(lambda: len(live.processes("tail")) == 2, "the bystanders")
    yield
    assert running.running and len(live.processes("tail")) == 2


def start_tree(live, script, *flags):
    return live.start("sh", "-c", f"{script} echo ready; exec sleep 600", flags=flags)


@pytest.mark.parametrize("command, status, words", [
    (["sh", "-c", "exit 7"], 7, ""),
    (["sh", "-c", "kill -KILL $$"], 137, ""),
    (["no-such-program"], 127, "no-such-program"),
    (["/etc/passwd"], 126, "/etc/passwd"),
])
def test_the_exit_code_is_that_of_run(live, command, status, words):
    result = live.exec(*command)
    assert result.status == status and words in result.stderr
    assert live.log.records(event="exec", exec=1, command=command)
    assert live.log.records(event="exit", exec=1, exit_code=status, timed_out=False)


def test_arguments_arrive_as_they_were_given(live):
    words = ["", "two words", "--", "line\nbreak", "é", "x" * 100_000]
    assert live.exec("printf", "%s|", *words).check().stdout == "|".join(words) + "|"


def test_it_starts_in_the_workspace_or_where_it_is_told(live, host):
    host.put("sub/file", "")
    for flags, folder in [([], host.workspace), (["--cwd", "sub"], host.workspace / "sub"),
                          (["--cwd", "/tmp"], "/tmp")]:
        assert live.exec("pwd", flags=flags, cwd="/").check().stdout == f"{folder}\n"


def test_it_has_the_sandboxs_variables_and_those_that_it_is_given(fwctl):
    live = Live(fwctl, "--env", "A=sandbox", "--env", "B=sandbox")
    show = ["sh", "-c", "echo $A,$B,$C,$D"]
    given = live.exec(*show, flags=["--env", "B=x=y", "--env", "C"], env={"C": "c", "D": "d"})
    assert given.stdout == "sandbox,x=y,c,\n"
    assert live.exec(*show).stdout == "sandbox,sandbox,,\n"


def test_it_has_its_callers_umask(live):
    assert live.exec("sh", "-c", "umask", umask=0o057).stdout == "0057\n"


@pytest.mark.parametrize("flags, words", [
    (["--cwd", "missing"], "missing in the sandbox: No such file"),
    (["--env", "1A=b"], "does not name a variable"),
    (["--timeout", "soon"], "give a time"),
    (["--timeout", "0"], "give a time"),
    (["--status-fd", "9"], "not open for writing"),
])
def test_a_mistake_runs_nothing(live, flags, words):
    result = live.exec("echo", "ran", flags=flags)
    assert (result.status, result.stdout) == (125, "") and words in result.stderr


def test_each_signal_is_passed_on_once(live):
    names = ["HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "WINCH", "TERM"]
    script = """if True:
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        print("ready", flush=True)
        for _ in range(8):
            print(signal.sigwait(signal.valid_signals()).name[3:], flush=True)"""
    process = live.start("/usr/bin/python3", "-ISc", script)
    process.wait_for_stdout("ready")
    for name in names:
        process.popen.send_signal(signal.Signals["SIG" + name])
        process.wait_for_stdout(name)
    assert process.check().stdout.split() == ["ready", *names]


@pytest.mark.slow
@pytest.mark.parametrize("tree", TREES)
def test_a_timeout_ends_the_whole_tree_and_nothing_else(live, bystanders, tree):
    for seconds in 1, 4, 16:  # until the tree is whole in time
        result = start_tree(live, TREES[tree], "--timeout", seconds).wait()
        if result.stdout:
            break
    assert result.stdout == "ready\n"
    assert result.status == 124 and "ended by --timeout" in result.stderr
    assert live.processes("sleep") == []
    assert live.log.records(event="exit", exit_code=124, timed_out=True)


@pytest.mark.parametrize("tree", TREES)
def test_the_clients_death_ends_the_whole_tree_and_nothing_else(live, bystanders, tree):
    process = start_tree(live, TREES[tree])
    process.wait_for_stdout("ready")
    process.popen.kill()
    live.log.wait_for(event="exit", exec=3, timed_out=False)
    assert live.processes("sleep") == []


def test_a_command_that_is_ended_may_tidy_up(live, host):
    process = live.start("sh", "-c", "trap ': >tidied; exit' TERM; sleep 600 & echo ready; wait")
    process.wait_for_stdout("ready")
    process.popen.kill()
    live.log.wait_for(event="exit")
    assert (host.workspace / "tidied").exists()


def test_a_command_that_kills_its_parent_goes_with_it(live, bystanders):
    result = live.exec("sh", "-c", "sleep 600 & kill -KILL $PPID; exec sleep 600")
    assert result.status == 137 and "killed with its parent" in result.stderr
    wait_until(lambda: not live.processes("sleep") + live.processes("sh"), "the tree to end")


def test_what_it_leaves_running_stays_and_can_go_on_writing(live):
    script = "mkfifo go done; (read _ <go; seq 100000 && seq 100000 >&2 && echo alive >done) &"
    assert "further output is discarded" in live.exec("sh", "-c", script).check().stderr
    assert live.exec("sh", "-c", "echo >go; cat done").check().stdout == "alive\n"


def test_quiet_leaves_only_the_commands_own_words(live):
    assert live.exec("sh", "-c", "sleep 600 &", flags=["--quiet"]).check().stderr == ""


@pytest.mark.parametrize("victim, status, words", [
    ("cat", 137, ""), (INIT, 137, "the sandbox has ended"), ("fwctl", 125, "died")])
def test_a_death_in_mid_stream_ends_the_client(live, victim, status, words):
    with open("/dev/zero") as zeros, open(os.devnull, "w") as null:
        process = live.start("cat", stdin=zeros, stdout=null)
    command, = wait_until(lambda: live.processes("cat"), "the command")
    wait_until(lambda: command.io_counters().write_chars > 1 << 20, "the stream")
    live.processes(victim)[0].kill()
    assert process.wait().status == status and words in process.stderr
    wait_until(lambda: is_dead(command), "the command to end")


def test_the_gates_death_in_mid_stream_costs_no_byte_and_no_record(fwctl, live):
    fwctl.tolerate(GATE_STOPPED)
    reader, writer = os.pipe()
    with open(reader) as theirs, open(writer, "wb", 0) as ours:
        process = live.start("cat", stdin=theirs)
        ours.write(b"before ")
        process.wait_for_stdout("before")
        live.processes(GATE)[0].kill()
        ours.write(b"after")
    assert process.check().stdout == "before after"
    live.exec("true").check()
    live.down().check()
    assert [record["exec"] for record in live.log.records(event="exit")] == [1, 2]


@pytest.mark.parametrize("flags", [[], ["--trace"]])
def test_a_denial_counts_though_the_command_did_not_wait_for_it(fwctl, flags):
    live = Live(fwctl, *flags)
    assert {live.exec("bash", "-c", "true 3<>/dev/tcp/203.0.113.9/81; true",
                      flags=["--fail-on-deny"]).status for _ in range(20)} == {123}


def test_fwctls_own_processes_do_not_match_the_commands_words(fwctl):
    live = Live(fwctl, "--name", "vite")
    titles = live.exec("sh", "-c", "cat /proc/1/cmdline /proc/$PPID/cmdline").stdout
    assert titles.replace("\0", " ").split() == [INIT, "fwctl-exec"]

"""The streams of `fwctl exec` behave as the caller's own would."""

import contextlib
import os
import random
import select
import signal

import pytest

from lab.live import Live
from lab.plan import TESTER
from lab.terminal import CTRL_C, CTRL_Z, PROMPT, Terminal
from lab.waiting import wait_until


@pytest.fixture
def live(fwctl):
    return Live(fwctl)


@pytest.fixture
def bash(fwctl, host, live):
    """Runs a script outside, in which `inside` runs a command in the sandbox."""
    inside = f'inside() {{ {fwctl.program} exec --quiet -- "$@"; }}'

    def run(script):
        return host.run("bash", "-c", f"{inside}; {script}", user=TESTER, cwd=host.workspace)
    return run


@pytest.fixture
def pipe():
    reader, writer = os.pipe()
    with open(reader, "rb", 0) as reading, open(writer, "wb", 0) as writing:
        yield reading, writing


@pytest.fixture
def terminal(host, program, live):
    with contextlib.closing(Terminal(host, program)) as terminal:
        yield terminal


def wait_until_full(writer):
    wait_until(lambda: not select.select([], [writer], [], 0)[1], "the pipe to fill")


@pytest.mark.parametrize("script", ["inside tee /dev/stderr <in >out 2>err",
                                    "cat in | inside tee /dev/stderr 2>err | cat >out"])
def test_every_byte_passes_on_all_three(bash, host, script):
    data = random.Random(1).randbytes(8_000_001)
    host.put("in", data)
    bash(script).check()
    assert [(host.workspace / name).read_bytes() == data for name in ("out", "err")] == [True] * 2


def test_nothing_waits_for_a_newline_or_a_full_buffer(live, pipe):
    process = live.start("cat", stdin=pipe[0])
    for text in "a", "b", "c":
        pipe[1].write(text.encode())
        process.wait_for_stdout(text)
    pipe[1].close()
    assert process.check().stdout == "abc"


def test_output_and_errors_keep_their_order_in_one_place(bash):
    result = bash("inside sh -c 'for i in $(seq 500); do echo $i; echo e$i >&2; done' 2>&1")
    assert result.stdout == "".join(f"{i}\ne{i}\n" for i in range(1, 501))


def test_the_streams_can_be_opened_again_by_name(live):
    result = live.exec("sh", "-c", "cat /dev/stdin >/dev/stdout; echo e >/dev/stderr", input="in",
                       flags=["--quiet"])
    assert (result.status, result.stdout, result.stderr) == (0, "in", "e\n")


@pytest.mark.parametrize("blocking", [True, False])
def test_a_stalled_reader_loses_nothing_and_holds_up_no_other_command(live, pipe, blocking):
    os.set_blocking(pipe[1].fileno(), blocking)
    process = live.start("head", "-c", "1000000", "/dev/zero", stdout=pipe[1])
    wait_until_full(pipe[1])
    pipe[1].close()
    live.exec("true").check()
    assert len(pipe[0].read()) == 1_000_000
    process.check()


def test_output_waits_for_its_reader_after_the_command_has_exited(live, pipe):
    process = live.start("head", "-c", "100000", "/dev/zero", stdout=pipe[1])
    pipe[1].close()
    live.log.wait_for(event="exit", exit_code=0)
    assert len(pipe[0].read()) == 100_000
    process.check()


@pytest.mark.slow
@pytest.mark.parametrize("flags, status", [(["--timeout", "1s"], 124), ([], 143)])
def test_a_stalled_reader_does_not_outlast_a_timeout_or_a_signal(live, pipe, flags, status):
    process = live.start("yes", flags=flags, stdout=pipe[1])
    if not flags:
        wait_until_full(pipe[1])
        process.popen.terminate()
    assert process.wait().status == status


def test_a_closed_pipe_ends_the_writer_quietly(bash):
    result = bash("inside yes | head -1; echo ${PIPESTATUS[0]}")
    assert (result.stdout, result.stderr) == (f"y\n{128 + signal.SIGPIPE}\n", "")


def test_a_silent_writer_sees_its_reader_go(live, pipe):
    watch = "import select; p = select.poll(); p.register(1, 0); print(flush=True); p.poll()"
    process = live.start("/usr/bin/python3", "-ISc", watch, stdout=pipe[1])
    assert pipe[0].read(1) == b"\n"
    pipe[0].close()
    process.check()


def test_the_reader_sees_the_end_while_the_command_goes_on(live, pipe):
    process = live.start("sh", "-c", "echo last; exec sleep 600 >&-", stdout=pipe[1])
    pipe[1].close()
    assert pipe[0].read() == b"last\n"
    assert process.running


@pytest.mark.parametrize("script, words", [
    ("inside echo lost >/dev/full", "cannot write the command's output: No space left on device"),
    ("inside cat </", "cannot read the command's input: Is a directory"),
])
def test_lost_bytes_are_a_failure(bash, script, words):
    result = bash(script)
    assert (result.status, result.stderr) == (125, f"fwctl: {words}\n")


@pytest.mark.parametrize("redirection", ["<&-", "0>/dev/null"], ids=["closed", "nohup"])
def test_no_input_is_empty_input(bash, redirection):
    assert bash(f"inside wc -c {redirection}").check().stdout == "0\n"


@pytest.mark.parametrize("form", ["seq 20 | {}", "seq 20 >list; {} <list"], ids=["pipe", "file"])
def test_a_command_that_reads_nothing_leaves_the_input(bash, form):
    result = bash(form.format("while read n; do inside echo $n; done"))
    assert result.stdout.split() == [str(n) for n in range(1, 21)]


@pytest.mark.parametrize("form", ["cat list | {}", "{} <list"], ids=["pipe", "file"])
def test_a_command_that_reads_one_line_leaves_the_rest(bash, host, form):
    host.put("list", "first\n" + "more\n" * 100_000)
    result = bash(form.format("{ inside sh -c 'read line; echo $line'; wc -l; }"))
    assert result.stdout == "first\n100000\n"


def test_input_that_comes_after_the_command_closed_it_is_left(live, pipe):
    process = live.start("sh", "-c", "exec <&-; echo closed; exec sleep 600", stdin=pipe[0])
    process.wait_for_stdout("closed")
    pipe[1].write(b"kept")
    pipe[1].close()
    process.popen.terminate()
    process.wait()
    assert pipe[0].read() == b"kept"


@pytest.mark.parametrize("line, shown", [
    ("{} | cat", "0 2"), ("true | {}", "1 2"), ("{} 2>/dev/null", "0 1"), ("{}", "0 1 2")])
def test_the_command_has_a_terminal_where_its_caller_has(terminal, host, line, shown):
    host.put("which", "for fd in 0 1 2; do test -t $fd && found=\"$found $fd\"; done; echo $found")
    assert terminal.run(line.format("fwctl exec -- sh which")) == shown + "\n"


def test_in_a_pipeline_it_takes_typed_lines_to_their_end(terminal):
    terminal.type("fwctl exec -- tr a-z A-Z | sed 's/^/got /'\n")
    terminal.process("tr")
    terminal.type("one\ntwo\n\x04")
    terminal.expect(f"got ONE\r\ngot TWO\r\n{PROMPT}")


def test_in_a_pipeline_it_follows_the_terminals_size(terminal):
    terminal.type("""fwctl exec -- sh -c 'trap "stty size" WINCH; stty size
                                          while :; do sleep 0.05; done' | cat\n""")
    terminal.expect("24 80")
    terminal.resize(41, 123)
    terminal.expect("41 123")


def test_in_a_pipeline_it_is_stopped_resumed_and_interrupted(terminal):
    terminal.type("fwctl exec -- sleep 600 | cat\n")
    terminal.process("sleep")
    terminal.type(CTRL_Z)
    terminal.expect(f"(?s)Stopped.*{PROMPT}")
    terminal.process("sleep", "stopped")
    terminal.type("fg\n")
    terminal.process("sleep")
    terminal.type(CTRL_C)
    terminal.expect(PROMPT)
    assert terminal.run("pgrep -x sleep") == ""


def test_a_slow_terminal_gets_the_last_of_the_output(terminal):
    assert terminal.run("seq 30000 | fwctl exec -- cat").split() == list(map(str, range(1, 30001)))


def test_a_terminal_that_hangs_up_fails_the_commands_writes(live):
    master, slave = os.openpty()
    with open(master, "rb", 0) as screen, open(slave, "wb", 0) as device:
        process = live.start("yes", stdout=device)
        assert screen.read(1) == b"y"
    assert process.wait().status == 1


def test_with_no_command_it_runs_a_shell(fwctl, live):
    assert fwctl("exec", input="echo $((6 * 7))").check().stdout == "42\n"

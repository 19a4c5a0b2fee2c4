"""`fwctl log` shows a record as it is, to a person or a program."""

import contextlib
import json

import pytest

from lab import wire
from lab.terminal import Terminal
from lab.waiting import wait_until
from test_verify import HOSTILE, Writer, assert_only_text


@pytest.fixture
def log(host):
    log = (Writer().start(command=["make", "test"])
           .add("connect", host="a.example", port=443, verdict="allow", rule="*.example")
           .add("dns", host="denied.example", type="A", verdict="deny", reason="not-allowed")
           .add("drop", address="2001:db8::1", port=53, verdict="deny", reason="protocol", count=9)
           .add("request", host="b.example", method="GET", path=f"/é{HOSTILE}", verdict="observe")
           .add("close", address="192.0.2.1", bytes_out=1536, bytes_in=7)
           .add("future", novelty=1).end())
    host.put("log", log.content)
    return log


@pytest.fixture
def terminal(host, program):
    with contextlib.closing(Terminal(host, program)) as terminal:
        yield terminal


def test_columns_are_aligned(fwctl, log):
    lines = fwctl("log", "log").check().stdout.split("\n\nCommands\n")[0].splitlines()
    assert {line[:21] for line in lines} == {"2026-01-02 03:04:05  "}
    assert [line[21:] for line in lines[1:4] + lines[5:7]] == [
        "connect   allow   a.example:443                    rule *.example",
        "dns       deny    denied.example                   A; reason not-allowed",
        "drop      deny    [2001:db8::1]:53                 reason protocol; count 9",
        "close             192.0.2.1                        1.5 KiB out, 7 B in",
        "future"]


def test_json_is_the_log_itself(fwctl, log):
    assert fwctl("log", "--json", "log").check().stdout.encode() == log.content


def test_denied_shows_what_was_or_would_be(fwctl, log):
    assert fwctl("log", "--denied", "--json", "log").stdout.encode() == b"".join(log.lines[2:5])
    assert len(fwctl("log", "--denied", "log").stdout.splitlines()) == 3


def test_colour_is_for_a_terminal_that_wants_it(terminal, log):
    assert "\x1b[31mdeny\x1b[0m" in terminal.run("fwctl log log")
    assert "\x1b" not in terminal.run("NO_COLOR=1 fwctl log log")
    assert "\x1b" not in terminal.run("fwctl log log | cat")


def test_text_stays_text(terminal, log):
    shown = terminal.run("NO_COLOR=1 fwctl log log")
    assert_only_text(shown)
    assert "GET /é\\u001b]0;title" in shown
    assert shown.split("\nCommands\n")[0].count("\n") == len(log.lines)

    shown = terminal.run("fwctl log --json log")
    assert_only_text(shown)
    assert list(map(json.loads, shown.splitlines())) == list(map(json.loads, log.lines))


def test_a_bad_line_is_named_and_the_rest_is_shown(fwctl, host, log):
    host.put("log", b"".join([log.lines[0], b"\x1b[2J\n", *log.lines[1:]]))
    result = fwctl("log", "--json", "log")
    assert (result.status, result.stdout.encode()) == (1, log.content)
    assert "log:2: " in result.stderr


def test_a_closed_pipe_is_no_error_but_a_full_disk_is(terminal, host, log):
    host.put("log", log.content * 1000)
    assert terminal.run("set -o pipefail; fwctl log log | head -c 4; echo $?") == "20260\n"
    assert terminal.run("fwctl log log >/dev/full; echo $?").endswith("left on device\n1\n")


def test_following_crosses_rotations_and_ends_with_the_sandbox(fences):
    fence = fences.make().start("--log-max-size", "16KiB")
    follower = fences.as_root.spawn("log", "-f", "--json")
    follower.wait_for_stdout('"start"')
    path = fence.log.path

    def fill():
        for _ in range(40):
            wire.resolve(fence, "denied.example")
        return path.with_name(f"{path.name}.3").exists()

    wait_until(fill, lambda: "three rotations")
    fence.down()
    files = sorted(path.parent.glob(f"{path.name}.*"), key=lambda file: int(file.suffix[1:]))
    assert follower.check().stdout == "".join(file.read_text() for file in [*files, path])


def test_following_ends_when_the_sandbox_is_killed(fwctl):
    run = fwctl.start("--", "sleep", "100")
    run.log.wait_for(event="start")
    follower = fwctl.spawn("log", "-f")
    follower.wait_for_stdout("start")
    assert follower.running
    run.popen.kill()
    follower.check()


def test_following_ends_when_nobody_reads(fwctl, terminal):
    fwctl.sandbox()
    assert terminal.run("fwctl log -f | head -c 1") == "2"

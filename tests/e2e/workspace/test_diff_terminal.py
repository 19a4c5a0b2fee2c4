"""`fwctl diff` on a real pty, with the real less."""

import contextlib
import re

import pytest

from lab.terminal import CTRL_C, PROMPT, Terminal

STEERING = r"\033]0;title\007\033[2J\r\302\233\342\200\256\377"
SHOWN = r"\u001b]0;title\u0007\u001b[2J\u000d\u009b\u202e\ufffd"


@pytest.fixture
def terminal(host, program):
    with contextlib.closing(Terminal(host, program)) as terminal:
        terminal.resize(40, 200)
        yield terminal


def test_names_and_content_stay_text(outside, program, review, terminal):
    outside("git init -q; git commit -qm first --allow-empty").check()
    review(f"""text=$(printf '{STEERING}'); printf '\\t%s\\n' "$text" >"$text"
               git commit -qm "$(printf 'x\\033[2J')" --allow-empty""").check()
    for flags in "--stat", "--json", "":
        shown = terminal.run(f"NO_COLOR=1 PAGER=cat fwctl diff {flags}")
        assert "title" in shown and not re.search("[^\t\n -~]", shown)
    assert f"\n+\t{SHOWN}\n" in shown
    outside(f""""$1" diff | grep -qaF "$(printf '+\\t{STEERING}')" """, program).check()


def test_a_short_patch_is_coloured_and_less_ends_by_itself(host, review, terminal):
    host.put("a", "-- old\n")
    review("echo new >a; : >Makefile; printf '\\0' >binary").check()
    shown = terminal.run("fwctl diff")
    for coloured in "31m--- old", "32m+new", "1m--- a/a", "33m# added":
        assert f"\x1b[{coloured}" in shown
    assert "literal 1" in shown and "cmZ" not in shown


def test_a_waiting_pager_holds_no_lock_and_may_be_left_early(fwctl, review, terminal):
    review("seq 100000 >a").check()
    terminal.type("fwctl diff; echo status=$?\n")
    terminal.expect(r"\+20")
    terminal.process("less")
    assert fwctl("diff", "--stat").check().stdout.split() == ["added", "a"]
    terminal.type("q")
    terminal.expect("status=0")


def test_an_interrupt_is_the_pagers_to_handle(review, terminal):
    review("echo x >a").check()
    terminal.type("""PAGER="sh -c 'trap \\"echo got \\$((6*7))\\" INT; cat; cat /dev/tty; :'" """
                  "fwctl diff; echo status=$?\n")
    terminal.expect(r"\+x")
    terminal.process("cat")
    terminal.type(CTRL_C)
    terminal.expect("got 42")
    terminal.expect(f"status=0\r\n{PROMPT}")


def test_the_pager_is_the_users_and_never_the_workloads(host, review, terminal):
    host.put("bin/less", f"#!/bin/sh\n: >{host.scratch}/ran\n", 0o755)
    review("echo text >a").check()
    assert "paged:+text" in terminal.run("NO_COLOR=1 PAGER='sed s/^/paged:/' fwctl diff")
    for setting in "PATH=$PWD/bin:bin:$PATH", "PAGER=$PWD/bin/less", "PAGER=absent", "PAGER=":
        assert "+text" in terminal.run(f"{setting} fwctl diff")
    assert not (host.scratch / "ran").exists()
    assert "status=1" in terminal.run("PAGER=false fwctl diff; echo status=$?")

"""A person at a terminal hears at once of a denial or a question, and of the host's loopback."""

import contextlib
import re

import pytest

from lab import servers
from lab.fwctl import allow, remedy
from lab.plan import DENIED, OTHER, endpoint
from lab.terminal import PROMPT, Terminal

NOTIFICATION = "\x1b]9;fwctl: ([ -~]*)\x1b\\\\\a"


@pytest.fixture
def screen(host, program):
    with contextlib.closing(Terminal(host, program)) as terminal:
        yield terminal


@pytest.mark.parametrize("flags, name, words", [
    ("", DENIED.name, remedy(DENIED.name)),
    ("--mode ask", OTHER.name, f"waiting for approval of {OTHER.name}:443"),
])
def test_a_notification_comes_while_the_program_runs(screen, flags, name, words):
    screen.type(f"fwctl run {flags} -- sh -c 'curl -s https://{name}/ & read line'\n")
    assert words in screen.expect(NOTIFICATION)[1]
    assert "fwctl: " not in re.sub(NOTIFICATION, "", screen.screen)
    screen.type("\n")
    screen.expect(PROMPT)


@pytest.mark.parametrize("begun, rest, whole", [
    (r"\033[3", "1m", "\x1b[31m"),
    (r"\033]0;ti", r"tle\007", "\x1b]0;title\a"),
    (r"\342\202", r"\254", "€"),
])
def test_a_notification_splits_nothing(screen, host, begun, rest, whole):
    host.put(host.workspace / "split.sh", f"""printf '<{begun}'; read line
        dig {DENIED.name} >/dev/null 2>&1
        until grep -q denied said; do sleep 0.01; done
        printf '{rest}>'; read line""")
    screen.type("stty -echo; fwctl run -- sh split.sh 2>said\n")
    screen.expect("<")
    screen.type("\n")
    screen.expect(re.escape(whole) + NOTIFICATION + ">")
    screen.type("\n")
    screen.expect(PROMPT)


@pytest.mark.parametrize("flags, counts", [
    ("", range(1, 20)), ("--quiet", [0]), ("--mode observe", [0])])
def test_a_flood_gives_few_notifications(screen, flags, counts):
    shown = screen.run(f"fwctl run {flags} -- dig +short $(seq -f %g.example 100)")
    assert len(re.findall(NOTIFICATION, shown)) in counts


@pytest.mark.parametrize("address, target", [
    ("127.0.0.1", "127.0.0.1"), ("0.0.0.0", "127.0.0.1"), ("::1", "::1")])
def test_a_server_on_the_hosts_loopback_gives_a_hint_that_works(fwctl, host, address, target):
    server = host.serve(servers.speak_first, address)
    greet = ["bash", "-c", f"head -n 1 </dev/tcp/{target}/{server.port}; exit 0"]
    refused = fwctl.run("--fail-on-deny", "--", *greet).check()
    assert remedy(endpoint("localhost", server.port)) + "\n" in refused.stderr
    assert server.visits == []
    followed = fwctl.run(*allow(f"localhost:{server.port}"), "--", *greet)
    assert (followed.stdout, followed.stderr) == (servers.GREETING.decode(), "")


def test_other_closed_ports_give_no_hint(fwctl, host):
    quiet, denied = (host.serve(servers.speak_first, "127.0.0.1").port for _ in range(2))
    policy = {"network": {"quiet": [f"localhost:{quiet}"], "deny": [f"localhost:{denied}"],
                          "publish": [3000]}}
    script = (f"import socket\nfor port in [{quiet}, {denied}, 3000, *range(4000, 9000)]:\n"
              "    socket.socket().connect_ex(('127.0.0.1', port))")
    run = fwctl.run("--fail-on-deny", "--", "python3", "-ISc", script, policy=policy).check()
    assert "denied" not in run.stderr

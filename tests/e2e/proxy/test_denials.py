"""Every denial says what was denied, why, and what would allow it, to the person and the agent."""

import os
import re
import select
import shlex

import pytest

from lab import entrances, servers, wire
from lab.entrances import ENTRANCES
from lab.fwctl import allow, remedy
from lab.plan import ALLOWED, DENIED
from lab.waiting import wait_until


def denial(what, rule):
    """Matches the whole of a denial's line."""
    return re.compile(rf"denied {re.escape(what)}(:\d+)? \(.+\); {re.escape(remedy(rule))}$", re.M)


def denials_file(sandbox):
    return sandbox.run("cat", sandbox.environment["FWCTL_DENIALS"]).check().stdout


@pytest.mark.parametrize("entrance", ENTRANCES)
def test_a_denial_is_explained_at_once_inside_and_outside(fwctl, entrance):
    sandbox = fwctl.sandbox()
    assert not ENTRANCES[entrance](sandbox, DENIED.name)
    expected = denial(DENIED.name, DENIED.name)
    line = wait_until(lambda: expected.match(denials_file(sandbox)), "the denials file")[0]
    sandbox.process.wait_for_stderr(f"fwctl: {line}\n")


def test_a_403_has_the_same_words(fwctl):
    sandbox = fwctl.sandbox()
    responses = [wire.exchange(wire.connect(sandbox, DENIED.ipv4, 80), wire.request(DENIED.name)),
                 wire.tunnel(sandbox, DENIED.name, 443)[1]]
    for response in responses:
        assert response.status == 403
        sandbox.process.wait_for_stderr(denial(DENIED.name, DENIED.name).search(response.body)[0])


@pytest.mark.parametrize("target", [ALLOWED.name, *DENIED.addresses])
def test_the_suggested_rule_works(fwctl, internet, target):
    server = internet.serve(servers.speak_first)
    greet = ["bash", "-c", f"head -n 1 </dev/tcp/{target}/{server.port}"]
    denied = fwctl.run(*allow(ALLOWED.name), "--", *greet)
    assert server.visits == []

    rule, = shlex.split(re.search(re.escape(remedy("")) + "(.+)", denied.stderr)[1])
    assert fwctl.run(*allow(rule), "--", *greet).stdout == servers.GREETING.decode()


def test_a_denial_that_no_allow_rule_lifts_suggests_none(fwctl):
    sandbox = fwctl.sandbox("--deny", DENIED.name)
    assert not entrances.by_sni(sandbox, DENIED.name)
    stderr = sandbox.stop().stderr
    assert f"denied {DENIED.name}" in stderr and remedy(DENIED.name) not in stderr


def test_a_repeated_denial_is_told_once(fwctl):
    sandbox = fwctl.sandbox()
    for name in [DENIED.name] * 5 + [ALLOWED.name]:
        assert not entrances.by_sni(sandbox, name)
    sandbox.process.wait_for_stderr(ALLOWED.name)
    wait_until(lambda: ALLOWED.name in denials_file(sandbox), "the denials file")
    assert len(denials_file(sandbox).splitlines()) == 2
    assert sandbox.process.stderr.count(f"denied {DENIED.name}") == 1
    assert len(sandbox.log.records(host=DENIED.name, verdict="deny")) == 5


def test_the_denials_file_is_read_only(fwctl):
    sandbox = fwctl.sandbox()
    for attack in ['echo forged >>"$FWCTL_DENIALS"', 'rm -f "$FWCTL_DENIALS"',
                   'chmod u+w "$FWCTL_DENIALS"']:
        assert sandbox.run("sh", "-c", attack).status != 0, attack
    assert denials_file(sandbox) == ""


def test_denials_are_summed_up_at_exit(fwctl):
    sandbox = fwctl.sandbox()
    assert not entrances.by_sni(sandbox, DENIED.name)
    sandbox.process.wait_for_stderr(remedy(DENIED.name) + "\n")
    told = sandbox.process.stderr
    finished = sandbox.stop().check()
    assert DENIED.name in finished.stderr.removeprefix(told)
    assert all(line.startswith("fwctl:") for line in finished.stderr.splitlines())
    assert finished.stdout == ""


def test_a_terminal_gets_only_a_notification_until_exit(fwctl):
    controller, terminal = os.openpty()
    with open(controller, "rb", buffering=0) as screen:
        sandbox = fwctl.sandbox(stderr=terminal)
        os.close(terminal)
        assert not entrances.by_sni(sandbox, DENIED.name)
        wait_until(lambda: select.select([screen], [], [], 0)[0], "a notification")
        line = denials_file(sandbox).strip()
        assert screen.read(4096).decode() == f"\x1b]9;fwctl: {line}\x1b\\\a"
        sandbox.stop()
        assert remedy(DENIED.name).encode() in screen.read(4096)


def test_a_name_cannot_put_control_codes_on_the_screen(fwctl):
    sandbox = fwctl.sandbox()
    assert not entrances.by_sni(sandbox, "\x1b[2J\x9b\r\n.example")
    wire.ask(sandbox, r"\027[2J\010.example")
    text = denials_file(sandbox) + sandbox.stop().stderr
    assert text and all(line.isascii() and line.isprintable() for line in text.split("\n"))


def test_a_run_with_no_denials_is_silent(fwctl):
    result = fwctl.run(*allow(ALLOWED.name), "--", "curl", "-fsS", "https://allowed.example/")
    assert (result.status, result.stderr) == (0, "")


def test_quiet_keeps_denials_off_standard_error_only(fwctl):
    result = fwctl.run("--quiet", "--", "dig", DENIED.name).check()
    assert result.stderr == ""
    assert result.log.records(verdict="deny")


@pytest.mark.parametrize("name, status, expected", [
    (ALLOWED.name, 0, 0), (DENIED.name, 0, 123), (DENIED.name, 7, 7),
])
def test_fail_on_deny_turns_only_a_success_into_a_failure(fwctl, name, status, expected):
    script = f"dig {name}; exit {status}"
    result = fwctl.run("--fail-on-deny", *allow(ALLOWED.name), "--", "sh", "-c", script)
    assert result.status == expected

"""The gate is confined, is the only way out, and is restarted with its memory intact."""

import pathlib
import signal

import pytest

from lab import entrances, servers, wire
from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.fwctl import GATE, GATE_STOPPED, INIT, allow
from lab.plan import ALLOWED, DENIED, TESTER
from lab.process import is_dead
from lab.waiting import wait_until

SECCOMP_FILTER = "2"

HOST_STATE = """
ip address; ip -4 route show table all; ip -6 route show table all; nft list ruleset
cat /proc/self/mountinfo /etc/resolv.conf /etc/hosts
cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding
ss -Hlntu
"""


def status_of(process):
    lines = pathlib.Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return {key: value.strip() for key, value in (line.split(":", 1) for line in lines)}


@pytest.fixture
def restart_gate(fwctl):
    def restart(sandbox):
        gate = sandbox.process.descendant(GATE)
        gate.kill()
        wait_until(lambda: is_dead(gate), "the gate to die")
        sandbox.process.wait_for_stderr(GATE_STOPPED)
        return sandbox.process.descendant(GATE)

    fwctl.tolerate(GATE_STOPPED)
    return restart


def assert_confined(gate):
    status = status_of(gate)
    assert {int(status[key], 16) for key in ("CapInh", "CapPrm", "CapEff", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", SECCOMP_FILTER)
    assert set(gate.uids()) == {TESTER.uid}


def test_the_gate_is_confined(fwctl):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    assert entrances.by_dns(sandbox, ALLOWED.name)
    assert_confined(sandbox.process.descendant(GATE))


def test_the_gate_can_only_append_to_the_log(fwctl):
    gate = fwctl.sandbox().process.descendant(GATE)
    assert [file.mode for file in gate.open_files() if file.path.endswith(".jsonl")] == ["a"]


def test_the_workload_sees_no_interface_that_leads_out_and_cannot_change_the_fence(fwctl):
    sandbox = fwctl.sandbox()
    links = sandbox.run("ip", "-brief", "link", "show", "up").check().stdout.splitlines()
    # `ip` names the far end of a link only if that is in the same namespace.
    assert {line.split()[0] for line in links} == {"lo", "deadend0@deadend1", "deadend1@deadend0"}
    assert "deadend" not in sandbox.run("ip", "route", "show").check().stdout
    assert "not permitted" in sandbox.run("/usr/sbin/nft", "flush", "ruleset").stderr
    assert "not permitted" in sandbox.run("ip", "route", "del", "default").stderr
    assert GATE not in sandbox.run("sh", "-c", "cat /proc/[0-9]*/comm").check().stdout


def test_nothing_gets_out_while_the_gate_does_not_run(fwctl, host, internet):
    server = internet.serve(servers.echo)
    sandbox = fwctl.sandbox(*allow(f"{ALLOWED.ipv4}:{server.port}"))
    gate = sandbox.process.descendant(GATE)
    gate.suspend()
    client = wire.connect(sandbox, ALLOWED.ipv4, server.port)
    client.settimeout(0.3)
    with pytest.raises(TimeoutError):
        wire.echoes(client)
    assert host.packets.all() == []

    gate.resume()
    wait_until(lambda: server.visits, "the connection to arrive")


def test_a_killed_gate_is_replaced(fwctl, restart_gate):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    for _ in range(2):
        assert passes(sandbox, ALLOWED.name) == EVERYWHERE
        gate = restart_gate(sandbox)
    assert passes(sandbox, ALLOWED.name) == EVERYWHERE
    assert passes(sandbox, DENIED.name) == NOWHERE
    assert_confined(gate)

    sandbox.stop().check()
    numbers = [record["conn"] for record in sandbox.log.records(event="connect")]
    assert len(numbers) == len(set(numbers))
    assert sandbox.log.records(event="end")


def test_the_address_book_survives_a_restart(fwctl, internet, restart_gate):
    server = internet.serve(servers.echo)
    sandbox = fwctl.sandbox(*allow(f"{ALLOWED.name}:{server.port}"))
    address, = wire.resolve(sandbox, ALLOWED.name)
    before = wire.connect(sandbox, address, server.port)
    assert wire.echoes(before)

    restart_gate(sandbox)
    assert wire.has_ended(before)
    assert wire.echoes(wire.connect(sandbox, address, server.port))


def test_a_spent_budget_survives_a_restart(fwctl, restart_gate):
    sandbox = fwctl.sandbox(*allow("*.wild.example"),
                            policy={"network": {"wildcard_budget": {"names": 1}}})
    assert entrances.by_dns(sandbox, "first.wild.example")
    restart_gate(sandbox)
    assert not entrances.by_dns(sandbox, "second.wild.example")
    assert entrances.by_dns(sandbox, "first.wild.example")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_no_process_outlives_the_supervisor(fwctl, number):
    process = fwctl.start("--", "sleep", "60")
    family = [process.descendant(name) for name in (GATE, INIT, "sleep")]
    process.popen.send_signal(number)
    wait_until(lambda: all(map(is_dead, family)), lambda: f"the end of {family}")


def test_the_host_is_not_changed(fwctl, host):
    before = host.shell(HOST_STATE)
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    assert host.shell(HOST_STATE) == before
    assert entrances.by_sni(sandbox, ALLOWED.name)
    host.shell("curl -fsS https://denied.example/")

    sandbox.stop().check()
    assert host.shell(HOST_STATE) == before
    assert list(host.workspace.iterdir()) == []


def test_two_sandboxes_keep_their_own_rules(fwctl):
    first, second = (fwctl.sandbox(*allow(site.name)) for site in (ALLOWED, DENIED))
    assert (passes(first, ALLOWED.name), passes(first, DENIED.name)) == (EVERYWHERE, NOWHERE)
    assert (passes(second, ALLOWED.name), passes(second, DENIED.name)) == (NOWHERE, EVERYWHERE)

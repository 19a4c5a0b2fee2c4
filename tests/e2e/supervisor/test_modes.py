"""`--mode observe` lets the unlisted through and says so; `--mode ask` holds it for a person."""

import concurrent.futures
import tempfile

import pytest

from lab import entrances, servers, wire
from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.fwctl import allow
from lab.plan import ALLOWED, DENIED, OTHER
from lab.waiting import wait_until

OBSERVE, ASK = ["--mode", "observe"], ["--mode", "ask"]


def test_observe_passes_an_unlisted_host_at_every_entrance_and_logs_why(fwctl):
    sandbox = fwctl.sandbox(*OBSERVE, "--fail-on-deny")
    assert passes(sandbox, OTHER.name) == EVERYWHERE
    records = [record for record in sandbox.log.records(host=OTHER.name) if "verdict" in record]
    assert {(record["verdict"], record["reason"]) for record in records} == {
        ("observe", "not-allowed")}
    assert f"would deny {OTHER.name}" in sandbox.stop().stderr
    assert sandbox.process.status == 0
    assert "use --fail-on-observe" in sandbox.process.stderr


@pytest.mark.parametrize("flags, script, status", [
    (OBSERVE, f"curl -sS https://{ALLOWED.name}/", 0),
    (OBSERVE, f"curl -sS https://{OTHER.name}/", 123),
    (OBSERVE, f"curl -sS http://{OTHER.ipv4}/", 123),
    (OBSERVE, f"getent hosts {OTHER.name}", 123),
    (OBSERVE, "! getent hosts absent.example", 123),
    (OBSERVE, f"dig TXT {OTHER.name}", 123),
    (OBSERVE, f"dig -x {OTHER.ipv4}", 0),
    (OBSERVE, f"dig +search +domain=corp.example +ndots=5 {ALLOWED.name}", 0),
    (OBSERVE, f"curl -sS https://{OTHER.name}/; exit 7", 7),
    ([*OBSERVE, "--quiet", "--deny", OTHER.name], f"! curl -sS https://{OTHER.name}/", 123),
    ([], f"! curl -sS https://{OTHER.name}/", 123),
])
def test_fail_on_observe_counts_what_would_have_been_denied(fwctl, host, flags, script, status):
    host.shell("echo search corp.example >>/etc/resolv.conf")
    run = fwctl.run(*flags, *allow(ALLOWED.name), "--fail-on-observe", "--", "sh", "-c", script)
    assert run.status == status, run


def test_fail_on_observe_counts_a_request_that_a_rule_would_refuse(fwctl):
    policy = {"mode": "observe", "network": {"allow": [{"host": ALLOWED.name, "methods": ["GET"]}]}}
    curl = ["--fail-on-observe", "--", "curl", "-sS", f"https://{ALLOWED.name}/"]
    assert fwctl.run(*curl, policy=policy).status == 0
    assert fwctl.run(*curl, "--data", "x", policy=policy).status == 123


@pytest.mark.parametrize("by", ["name", "address"])
def test_observe_passes_raw_tcp_on_another_port(fwctl, internet, by):
    server = internet.serve(servers.speak_first)
    sandbox = fwctl.sandbox(*OBSERVE, *allow(ALLOWED.name))
    [address] = wire.resolve(sandbox, ALLOWED.name) if by == "name" else [OTHER.ipv4]
    assert wire.connect(sandbox, address, server.port).recv(100) == servers.GREETING
    sandbox.log.wait_for(event="connect", verdict="observe",
                         reason="port" if by == "name" else "not-allowed")


def test_observe_passes_a_spent_budget(fwctl, internet):
    internet.dns.set("a.wild.example", ALLOWED.ipv4)
    sandbox = fwctl.sandbox(*OBSERVE, policy={
        "network": {"allow": ["*.wild.example"], "wildcard_budget": {"names": 0}}})
    assert wire.resolve(sandbox, "a.wild.example") == [ALLOWED.ipv4]
    assert sandbox.log.records(verdict="observe", reason="wildcard-budget")


@pytest.mark.parametrize("mode", [OBSERVE, ASK])
def test_deny_rules_and_private_addresses_hold_in_every_mode(fwctl, internet, host, mode):
    internet.dns.set("inside.example", "10.1.2.3")
    local = host.serve(servers.echo, "127.0.0.1")
    sandbox = fwctl.sandbox(*mode, "--deny", DENIED.name)
    if mode == ASK:
        fwctl("approve", "--yes", "inside.example").check()
        for beyond in (DENIED.name, "10.1.2.3", f"localhost:{local.port}"):
            assert fwctl("approve", "--yes", beyond).status == 1
    assert passes(sandbox, DENIED.name) == NOWHERE
    for target in [("inside.example", 443), ("10.1.2.3", 443), ("localhost", local.port)]:
        assert wire.tunnel(sandbox, *target)[1].status == 403
    assert host.packets.except_dns() == []


def answers(text):
    file = tempfile.TemporaryFile("w+")
    file.write(text)
    file.seek(0)
    return file


def held(sandbox, name):
    """Starts a request, and returns its future once the gate holds it."""
    url = f"https://{name}/"
    future = concurrent.futures.ThreadPoolExecutor().submit(sandbox.run, "curl", "-sSf", url)
    wait_until(lambda: f"waiting for approval of {name}:443" in sandbox.process.stderr, "a hold")
    return future


@pytest.mark.parametrize("answer, passed", [("--yes", True), ("--no", False)])
def test_ask_holds_a_connection_and_resolves_only_after_a_yes(fwctl, host, answer, passed):
    sandbox = fwctl.sandbox(*ASK)
    request = held(sandbox, OTHER.name)
    assert host.packets.all() == []
    fwctl("approve", answer, OTHER.name).check()
    assert (request.result().status == 0) == passed
    assert entrances.by_sni(sandbox, OTHER.name) == passed
    assert bool(host.packets.all()) == passed
    assert sandbox.log.records(event="policy", host=OTHER.name, answer=answer[2:])


def test_once_is_for_the_waiting_connection_alone(fwctl):
    sandbox = fwctl.sandbox(*ASK)
    request = held(sandbox, OTHER.name)
    approve = fwctl.spawn("approve", stdin=answers("o\nreject\nabort\nn\n"))
    assert request.result().status == 0
    assert sandbox.run("curl", "-sSf", f"https://{OTHER.name}/").status != 0
    sandbox.stop()
    assert approve.wait().stdout.count(f"allow {OTHER.name}:443?") == 4


def test_always_writes_the_rule(fwctl, host):
    sandbox = fwctl.sandbox(*ASK)
    request = held(sandbox, OTHER.name)
    fwctl.spawn("approve", stdin=answers("a\n"))
    assert request.result().status == 0
    sandbox.log.wait_for(event="policy", added=[f"network.allow: {OTHER.name}"])
    sandbox.stop()
    fwctl.run("curl", "-sSf", f"https://{OTHER.name}/").check()


def test_a_stand_in_leads_raw_tcp_to_its_name(fwctl, internet):
    server = internet.serve(servers.speak_first)
    sandbox = fwctl.sandbox(*ASK)
    [stand_in] = wire.resolve(sandbox, OTHER.name)
    assert stand_in != OTHER.ipv4
    client = wire.connect(sandbox, stand_in, server.port)
    wait_until(lambda: f"{OTHER.name}:{server.port}" in sandbox.process.stderr, "a hold")
    fwctl("approve", "--yes", OTHER.name).check()
    assert client.recv(100) == servers.GREETING


def test_two_minutes_of_silence_deny(fwctl, clock, host):
    sandbox = fwctl.sandbox(*ASK, env=clock.env)
    client = wire.connect(sandbox, OTHER.ipv4, 5432)
    wait_until(lambda: "waiting for approval" in sandbox.process.stderr, "a hold")
    clock.advance(sandbox, 110)
    assert not sandbox.log.records(event="connect")
    clock.advance(sandbox, 11)
    with pytest.raises(ConnectionResetError):
        client.recv(1)
    assert sandbox.log.records(event="connect", verdict="deny", reason="not-allowed")
    assert host.packets.all() == []


def test_the_log_is_sealed_at_intervals(fwctl, clock):
    sandbox = fwctl.sandbox(env=clock.env)
    clock.advance(sandbox, 11)
    sandbox.log.wait_for(event="seal")
    clock.advance(sandbox, 11)
    wait_until(lambda: len(sandbox.log.records(event="seal")) == 2, "a second seal")
    sandbox.stop()
    events = [record["event"] for record in sandbox.log.records() if record["event"] != "dns"]
    assert events == ["start", "seal", "seal", "end", "seal"]


def test_an_answer_that_finds_no_room_is_not_reported_as_taken(fwctl):
    fwctl.sandbox("--mode", "ask")
    fwctl("approve", *(f"--no=host{number}.example" for number in range(1024))).check()
    refused = fwctl("approve", "--yes", ALLOWED.name)
    assert refused.status == 1
    assert "no room for more answers" in refused.stderr

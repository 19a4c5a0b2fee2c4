"""The log's bounds: the budgets for what needs no rule, limits.log, and records that are lost."""

import contextlib
import json
import resource
import socket

import pytest

from lab import serve, servers, wire
from lab.fwctl import GATE, GATE_STOPPED, allowing
from lab.plan import ALLOWED, DENIED, OTHER, RESOLVER, WILD
from lab.trial import pid_on_host
from lab.waiting import wait_until

pytest_plugins = ["lab.serve", "lab.trial"]

KIB, MIB = 1 << 10, 1 << 20
# Each of its bytes takes six in the log.
LONG_PATH = b"/" + b"\xff" * 4000
FULL = "the log has reached limits.log"


def total(records):
    return sum(record.get("count", 1) for record in records)


def size(log):
    return sum(path.stat().st_size for path in log.path.parent.glob(log.path.name + "*"))


def long_request(name, *fields):
    return wire.request(name, *fields, target=f"http://{name}@@").replace(b"@@", LONG_PATH)


def be_denied(place, times, *fields):
    for _ in range(times):
        with wire.connect(place, *place.proxy) as client:
            assert wire.exchange(client, long_request(DENIED.name, *fields)).status == 403


def query(name):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return b"\0\1\1\0\0\1\0\0\0\0\0\0" + labels + b"\0\0\1\0\1"


def ask_all(sandbox, names):
    with wire.connect(sandbox, RESOLVER, 53, socket.SOCK_DGRAM) as client:
        for name in names:
            client.send(query(name))
            client.recv(512)


def long_names(zone, count):
    return (f"n{number}.{'a' * 60}.{'b' * 60}.{'c' * 60}.{zone}" for number in range(count))


def restart_gate(sandbox):
    restarts = sandbox.process.stderr.count(GATE_STOPPED)
    sandbox.process.descendant(GATE).kill()
    wait_until(lambda: sandbox.process.stderr.count(GATE_STOPPED) > restarts, "the gate to die")
    wire.ask(sandbox, "localhost", tcp=True)


def test_denials_past_their_budget_are_counted_and_it_refills(fwctl, clock):
    fwctl.tolerate(GATE_STOPPED)
    sandbox = fwctl.sandbox(env=clock.env)
    be_denied(sandbox, 400)
    restart_gate(sandbox)
    be_denied(sandbox, 400)
    assert size(sandbox.log) < 4.5 * MIB

    clock.advance(sandbox, 3600)
    ask_all(sandbox, [f"late{number}.example" for number in range(500)])
    sandbox.stop()
    assert total(sandbox.log.records(event="connect", host=DENIED.name)) == 800
    assert len([record for record in sandbox.log.records(event="dns", type="A")
                if record["host"].startswith("late")]) == 500


def test_counts_of_distinct_names_have_a_budget_too(fwctl, clock):
    sandbox = fwctl.sandbox("--quiet", env=clock.env)
    be_denied(sandbox, 200)
    for _ in range(60):
        ask_all(sandbox, long_names(DENIED.name, 130))
        clock.advance(sandbox, 1)
    sandbox.stop()
    assert size(sandbox.log) < 5.4 * MIB
    assert total(sandbox.log.records(event="dns", verdict="deny")) == 60 * (130 + 4)


def test_dropped_packets_are_all_counted_though_the_gate_dies(fwctl):
    fwctl.tolerate(GATE_STOPPED)
    sandbox = fwctl.sandbox("--quiet")
    be_denied(sandbox, 200)
    sandbox.process.descendant(GATE).suspend()
    client = sandbox.socket(socket.AF_INET, socket.SOCK_DGRAM)
    for number in range(20_000):  # more than the kernel keeps notices of
        with contextlib.suppress(OSError):
            client.sendto(b"probe", (DENIED.ipv4, 1000 + number))
    restart_gate(sandbox)
    sandbox.stop()
    assert total(sandbox.log.records(event="drop")) == 20_000
    assert size(sandbox.log) < 5.4 * MIB


def test_queries_for_localhost_have_a_budget_and_spend_no_other(fwctl):
    sandbox = fwctl.sandbox()
    ask_all(sandbox, long_names("localhost", 5000))
    assert wire.resolve(sandbox, "app.localhost") == ["127.0.0.1"]
    assert wire.resolve(sandbox, DENIED.name) == []
    sandbox.stop()
    assert size(sandbox.log) < 1.2 * MIB
    assert total(sandbox.log.records(event="dns", verdict="allow", rule="localhost")) == 5001
    assert sandbox.log.records(host=DENIED.name, type="A")


@pytest.mark.parametrize("has_tokens", [True, False], ids=["tokens", "addresses"])
def test_one_client_does_not_spend_anothers_budget(proxies, has_tokens):
    def fields(name):
        return [f"Proxy-Authorization: Bearer {proxies.issuer.token(name)}"] * has_tokens

    policy = allowing(ALLOWED.name)
    server = proxies.signed(policy) if has_tokens else proxies.make(policy).start()
    be_denied(server, 400, *fields("noisy"))
    for number in range(100):
        with server.socket() as client:
            client.bind(("127.0.0.2", 0))
            client.connect(server.proxy)
            request = wire.request(OTHER.name, *fields("modest"),
                                   target=f"http://{OTHER.name}/{number}")
            assert wire.exchange(client, request).status == 403
    assert len(server.log.records(event="request", host=OTHER.name)) == 100
    assert size(server.log) < 4.6 * MIB


@pytest.mark.parametrize("limit", [64 * KIB, 512 * KIB])
def test_traffic_stops_at_the_limit_and_the_log_is_sealed_within_it(fwctl, host, internet, limit):
    def opens():
        with contextlib.suppress(ConnectionError):
            held.append(wire.connect(sandbox, ALLOWED.ipv4, server.port))
            return wire.echoes(held[-1])

    server, held = internet.serve(servers.echo), []
    sandbox = fwctl.sandbox(policy=allowing(f"{ALLOWED.ipv4}:{server.port}", WILD.name,
                                            limits={"log": limit}))
    opened = next(number for number in range(1000) if not opens())
    sandbox.process.wait_for_stderr(FULL)
    sandbox.log.wait_for(verdict="deny", reason="limit")
    assert wire.echoes(held[0])
    wait_until(lambda: "limits.log" in fwctl("status").stdout, "status to name the limit")

    assert wire.resolve(sandbox, WILD.name) == []
    be_denied(sandbox, 50)
    ask_all(sandbox, [*long_names(DENIED.name, 500), *long_names("localhost", 500)])
    assert (len(server.visits), internet.dns.queries()) == (opened, [])
    assert "to allow it: raise limits.log" in sandbox.stop().check().stderr
    assert len(sandbox.log.records(event="close")) == opened
    assert total(sandbox.log.records(event="dns")) == 1001
    assert limit / 4 < size(sandbox.log) <= limit
    fwctl("verify", host.scratch / sandbox.log.path.name).check()


def test_queries_that_wait_for_upstream_have_room_for_their_records(fwctl, host):
    silent = host.socket(socket.AF_INET, socket.SOCK_DGRAM)
    silent.bind(("127.0.0.1", 5300))
    sandbox = fwctl.sandbox("--resolver", "127.0.0.1:5300",
                            policy=allowing("**", limits={"log": "128KiB"}))
    with wire.connect(sandbox, RESOLVER, 53, socket.SOCK_DGRAM) as client:
        for name in long_names(WILD.name, 400):
            client.send(query(name))
            wire.ask(sandbox, "localhost")
    assert FULL in sandbox.stop().stderr
    assert total(sandbox.log.records(event="dns")) == 800
    assert size(sandbox.log) <= 128 * KIB


def test_the_limit_holds_across_files_restarts_and_refused_reloads(fwctl, host):
    fwctl.tolerate(GATE_STOPPED)
    policy = host.put(host.scratch / "policy.yaml",
                      json.dumps(allowing(ALLOWED.name, limits={"log": "200KiB"})))
    process = fwctl.start("--name", "box", "--policy", policy, "--log-max-size", "64KiB", "--",
                          "sh", "-c", f"""
        until [ -e stop ]; do curl -so /dev/null http://{ALLOWED.name}/{'a' * 4000}; done""")
    process.wait_for_stderr(FULL, timeout=60)
    process.descendant(GATE).kill()
    process.wait_for_stderr(GATE_STOPPED)
    host.put(policy, f"{'x' * 500}: 1")
    for _ in range(70):
        assert fwctl("reload", "box").status != 0
    host.put(host.workspace / "stop", "")
    process.wait()
    assert process.log.path.with_suffix(".jsonl.1").exists()
    assert 100 * KIB < size(process.log) <= 200 * KIB
    assert "1 time" in fwctl("verify", host.scratch / process.log.path.name).check().stdout


def test_an_overlays_changes_do_not_push_the_end_past_the_limit(fwctl, host):
    policy = {"filesystem": {"workspace": "overlay"}, "limits": {"log": "64KiB"}}
    script = "for n in $(seq 900); do : >$n$1; done"
    process = fwctl.run("--", "sh", "-c", script, "sh", "\1" * 200, policy=policy).check()
    assert process.log.wait_for(event="end")["changes_truncated"]
    assert size(process.log) <= 64 * KIB
    fwctl("verify", host.scratch / process.log.path.name).check()


def test_a_reload_moves_the_limit(fwctl, proxies):
    def passes():
        return serve.by_http(server, ALLOWED.name, None) == serve.PASSED

    def is_ready():
        with wire.connect(server, "127.0.0.1", 9090) as client:
            return wire.exchange(client, wire.request("proxy", target="/readyz")).status == 200

    server = proxies.make(allowing(ALLOWED.name), "--metrics", "127.0.0.1:9090").start()
    assert all(passes() for _ in range(60)) and is_ready()
    server.reload(allowing(ALLOWED.name, limits={"log": "80KiB"}))
    server.process.wait_for_stderr(f"{FULL} (80 KiB)")
    assert not passes() and not is_ready()
    server.reload(allowing(ALLOWED.name, limits={"log": "1MiB"}))
    assert passes() and is_ready()
    server.process.wait_for_stderr("new traffic may pass")


@pytest.mark.slow
def test_a_command_does_not_run_if_its_start_record_is_lost(fwctl, host):
    def run(padding):
        words = ["\1" * 100_000] * 27 + ["\1" * (padding // 6 // 3)] * 3
        return fwctl.run("--", "sh", "-c", "touch ran", *words)

    limits = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (32 * MIB, limits[1]))  # for longer arguments
    try:
        length = run(0).check().log.path.read_bytes().index(b"\n")
        (host.workspace / "ran").unlink()
        # The supervisor's part of the record fits in 16 MiB, and the whole does not.
        refused = run(16 * MIB + 80 - length)
    finally:
        resource.setrlimit(resource.RLIMIT_STACK, limits)
    assert not (host.workspace / "ran").exists()
    assert refused.status == 125 and "`start` record" in refused.stderr


def test_no_policy_takes_effect_without_its_record(fwctl, proxies, mishaps):
    def reload(number, first, count):
        """So many rules change that the record needs memory of its own."""
        gate = pid_on_host(server.process.descendant(GATE))
        with mishaps.failing(first, count, gate):
            server.reload(allowing(*long_names(f"z{number}.example", 700)))
        wait_until(lambda: serve.by_http(server, DENIED.name, None), "a gate")

    fwctl.tolerate(GATE_STOPPED)
    server = proxies.make(allowing(ALLOWED.name)).start(env=mishaps.env)
    reload(0, 0, 0)
    for number in range(1, 12, 2):
        reload(number, 0, 0)
        with mishaps.failing(0, 0, pid_on_host(server.process.descendant(GATE))):
            server.reload(allowing(*long_names("y.example", 700)))
        reload(number + 1, mishaps.allocations - 1 - number // 2, 1)
    assert len(server.log.records(event="policy")) == 19
    assert server.log.records(event="restart")

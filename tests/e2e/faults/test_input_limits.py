"""Each limit on input refuses, with little memory and CPU time to do it in."""

import contextlib
import itertools

import pytest

from lab import hello, https, servers, wire
from lab.plan import ALLOWED, TESTER, WILD
from lab.serve import opened
from lab.traffic import TLS_PORT, secure
from lab.trial import is_sanitized, only, pid_on_host
from lab.waiting import wait_until

pytest_plugins = ["lab.trial"]

KIB, MIB = 1 << 10, 1 << 20
CPU_SECONDS = 10


@pytest.fixture
def caps(program):
    """prlimit's flags. ASan's shadow memory counts as data, so it gets a cap on time alone."""
    def caps(memory):
        if is_sanitized(program):
            return [f"--cpu={5 * CPU_SECONDS}"]
        return [f"--cpu={CPU_SECONDS}", f"--data={memory}"]
    return caps


@pytest.fixture
def start_capped(trial, host, caps):
    """If the gate passes its time, it is killed, and the restart fails the test."""
    def start(env=None):
        host.run("prlimit", "--pid", pid_on_host(trial.start(env).gate()), *caps(32 * MIB),
                 user=TESTER).check()
    return start


def send_without_end(client, start, filler):
    """Offers twice the gate's cap on memory, and returns once the gate has hung up."""
    with contextlib.suppress(ConnectionError):
        client.sendall(start)
        for _ in range(64 * MIB // len(filler)):
            client.sendall(filler)
        servers.capture(client)


def hello_of(name, size):
    short = size - len(hello.message(hello.padding(0), hello.server_name(name)))
    return hello.message(hello.padding(short), hello.server_name(name))


def head_of(name, size):
    return wire.request(name, "X: " + "a" * (size - len(wire.request(name, "X: "))))


def head_with(name, fields):
    return wire.request(name, *(f"X-{number}: a" for number in range(fields - 1)))


@only("run")
def test_a_hello_may_be_64_kib(trial, start_capped, host):
    def connect():
        return wire.connect(trial, WILD.ipv4, TLS_PORT)

    name = trial.new_name()
    start_capped()
    for data in [hello.records(hello_of(name, 64 * KIB + 1)),
                 hello.records(b"\1\xff\xff\xff" + bytes(MIB)),
                 hello.records(hello_of(name, 64 * KIB), size=1)]:
        with connect() as client:
            assert wire.handshake(client, data) == "access-denied"
    assert len(trial.log.wait_for_many(3, verdict="deny", reason="malformed")) == 3
    assert host.packets.all() == []

    with connect() as client:
        client.sendall(hello.records(hello_of(name, 64 * KIB)))
        trial.log.wait_for(event="connect", host=name, verdict="allow")
    trial.conclude()


@only("run")
@pytest.mark.parametrize("make, limit", [(head_of, 64 * KIB), (head_with, 256)],
                         ids=["bytes", "fields"])
def test_a_head_may_have_64_kib_and_256_fields(trial, start_capped, host, make, limit):
    def status(size):
        with wire.connect(trial, WILD.ipv4, 80) as client:
            return wire.exchange(client, make(trial.new_name(), size)).status

    start_capped()
    assert [status(limit + 1), status(16 * limit)] == [403, 403]
    trial.log.wait_for_many(2, verdict="deny", reason="malformed")
    assert host.packets.all() == []
    assert status(limit) == 200
    trial.conclude()


@only("run", "serve")
def test_a_head_without_an_end_is_not_kept(trial, start_capped, host):
    openings = [(b"GET /", b"a" * MIB), (b"CONNECT a.example:443 HTTP/1.1\r\n", b"X: a\r\n" * 9999),
                (b"GET http://a.example/ HTTP/1.1\r\nX: ", b" " * MIB), (b"", b"\r\n" * MIB)]
    start_capped()
    for opening in openings:
        with wire.connect(trial, *trial.proxy) as client:
            send_without_end(client, *opening)
    trial.log.wait_for_many(len(openings), verdict="deny")
    assert host.packets.all() == []
    trial.conclude()


@only("run")
@pytest.mark.parametrize("version", https.VERSIONS)
def test_an_inspected_head_has_the_same_limits(trial, start_capped, internet, version):
    def status(*fields):
        name = trial.new_name()
        with secure(wire.connect(trial, WILD.ipv4, 443), name, version) as client:
            return client.fetch("GET", "/", *fields).status

    start_capped()
    # HPACK sends a repeated field as one byte, so each of these fits a frame.
    assert status(*["x: a"] * 257) in (403, None)
    assert status(*["x: " + "a" * 3000] * 30) in (403, None)
    assert status(*["x: " + "a" * 3000] * 5000) in (403, None)
    trial.log.wait_for_many(3, verdict="deny", reason="malformed")
    assert internet.web.requests() == []
    assert status(*["x: a"] * 200) == 200
    trial.conclude()


@only("run")
def test_a_trickle_does_not_extend_the_30_seconds(trial, start_capped, clock, host):
    start_capped(clock.env)
    name = trial.new_name()
    trickles = [(wire.connect(trial, WILD.ipv4, 443), hello.for_name(name)),
                (wire.connect(trial, WILD.ipv4, 80), wire.request(name)),
                (wire.connect(trial, *trial.proxy), wire.request(name, target=f"http://{name}/"))]
    for step in range(8):
        for client, data in trickles:
            wire.offer(client, data[step:step + 1])
        clock.advance(trial, 4)
    trial.log.wait_for_many(len(trickles), verdict="deny", reason="malformed")
    assert host.packets.all() == []
    trial.conclude()


@only("run")
def test_an_established_connection_may_idle_and_has_keep_alive(trial, start_capped, clock, host):
    start_capped(clock.env)
    with opened(trial, trial.new_name(), trial.echo.port, trial.token) as tunnel:
        assert wire.echoes(tunnel)
        wait_until(lambda: "keepalive" in host.shell(f"ss -Hnto dport = {trial.echo.port}"),
                   "keep-alive on the connection to the origin")
        clock.advance(trial, 30 * 24 * 3600)
        assert wire.echoes(tunnel)
    trial.conclude()


@pytest.mark.slow
@only("run")
def test_connections_past_the_limit_cost_nothing(trial, start_capped):
    trial.policy["limits"] = {"connections": 20}
    start_capped()
    tunnels = [opened(trial, trial.new_name(), trial.echo.port, None) for _ in range(20)]
    assert all(map(wire.echoes, tunnels))
    assert all(wire.is_reset(trial, WILD.ipv4, 443) for _ in range(2000))
    assert len(trial.echo.visits) == 20
    for tunnel in tunnels:
        tunnel.close()
    trial.conclude()
    assert sum(record.get("count", 1) for record in trial.log.records(reason="limit")) >= 2000


def rules(count):
    return "network:\n  allow:\n" + "".join(f"  - h{number}.example\n" for number in range(count))


def padded(size):
    return "#" * (size - 1) + "\n"


def inclusions(levels, copies=1):
    names = ["policy.yaml", *(f"{level}.yaml" for level in range(levels))]
    return {name: f"use: [{', '.join([f'./{following}'] * copies)}]\n" if following else "{}\n"
            for name, following in itertools.zip_longest(names, names[1:])}


def laughs():
    lines = [f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, 15)]
    return "\n".join(["a0: &a0 [x]", *lines])


# The policy's text or its files, and the words of the error, if there must be one.
POLICIES = {
    "16-MiB": (lambda: padded(16 * MIB), None),
    "over-16-MiB": (lambda: padded(16 * MIB + 1), "limit of 16 MiB"),
    "over-16-MiB-in-all": (lambda: {"policy.yaml": "use: [./a.yaml, ./b.yaml]",
                                    "a.yaml": padded(9 * MIB), "b.yaml": padded(9 * MIB)},
                           "limit of 16 MiB"),
    "endless-file": (lambda: "network: {allow_files: [/dev/zero]}", "limit of 16 MiB"),
    "200000-rules": (lambda: rules(200_000), None),
    "200001-rules": (lambda: rules(200_001), "limit of 200,000 rules"),
    "millions-of-rules": (lambda: "network: {allow: [" + "a," * (8 * MIB - 20) + "]}", "limit of"),
    "millions-of-lines": (lambda: {"policy.yaml": "network: {allow_files: [list]}",
                                   "list": "a\n" * (7 * MIB)}, "limit of 200,000 rules"),
    "deep-lists": (lambda: "[" * (15 * MIB), "limit of 16 levels"),
    "deep-maps": (lambda: "{a: " * (3 * MIB), "limit of 16 levels"),
    "deep-blocks": (lambda: "- " * (7 * MIB), "limit of 16 levels"),
    "16-inclusions": (lambda: inclusions(16), None),
    "17-inclusions": (lambda: inclusions(17), "limit of 16 levels"),
    "inclusions-that-multiply": (lambda: inclusions(16, copies=9), None),
    "aliases": (laughs, "no YAML anchors"),
}


@pytest.mark.parametrize("make, words", POLICIES.values(), ids=POLICIES)
def test_a_policy_is_bounded(program, host, caps, make, words):
    files = make()
    for name, text in ({"policy.yaml": files} if isinstance(files, str) else files).items():
        host.put(name, text)
    result = host.run("prlimit", *caps(256 * MIB), program, "explain", "--policy", "policy.yaml",
                      ALLOWED.name, user=TESTER, cwd=host.workspace, timeout=120)
    if words:
        assert result.status == 2 and words in result.stderr, result
    else:
        assert (result.status, result.stderr) == (1, "")

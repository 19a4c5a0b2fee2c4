"""A flood neither starves good traffic nor pushes earlier evidence out of the log."""

import contextlib
import itertools
import socket

import pytest

from lab import hello, serve, traffic, wire
from lab.fwctl import allowing
from lab.harm import harming
from lab.plan import ALLOWED, DENIED, OTHER, RESOLVER, WILD
from lab.trial import only
from lab.waiting import wait_until

pytest_plugins = ["lab.trial"]

# A denial that comes before the flood.
EVIDENCE = "evidence.example"


@pytest.fixture
def flooded(trial):
    """Starts the trial. Afterwards the log must begin as it did, with EVIDENCE in it."""
    @contextlib.contextmanager
    def flooded(env=None):
        trial.start(env)
        assert not trial.passes("connect", EVIDENCE)
        trial.log.wait_for(host=EVIDENCE, verdict="deny")
        before = trial.log.path.read_bytes()
        yield
        trial.conclude()
        assert trial.log.path.read_bytes().startswith(before)
        assert EVIDENCE in trial.control("log", "--denied", trial.log_path).check().stdout
    return flooded


def query(name):
    """Made by hand, since dnspython would be slower than the gate."""
    labels = b"".join(hello.vector(1, label.encode()) for label in name.split("."))
    return b"\0\1\1\0\0\1\0\0\0\0\0\0" + labels + b"\0\0\1\0\1"


def asker(trial, names):
    """A function that asks for the next 50 names, and waits for as many replies."""
    client = wire.connect(trial, RESOLVER, 53, socket.SOCK_DGRAM)

    def ask():
        for name in itertools.islice(names, 50):
            client.send(query(name))
        for _ in range(50):
            client.recv(512)
        ask.count += 50
    ask.count = 0
    return ask


def assert_served(trial, flood, rounds):
    """Every kind passes at the first try, for as long as the flood lasts."""
    flood.wait_for_calls(rounds)
    for _ in range(3):
        assert trial.passing() == set(trial.kinds)


def total(records):
    return sum(record.get("count", 1) for record in records)


@only("run", "up")
def test_a_flood_of_denials(trial, flooded):
    def knock():
        for _ in range(10):
            with wire.connect(trial, DENIED.ipv4, 443) as client:
                assert wire.handshake(client, hello.for_name(DENIED.name)) == "access-denied"
            knocks.append(1)

    def spray():
        with trial.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
            for port in range(1000, 1100):
                with contextlib.suppress(OSError):
                    client.sendto(b"probe", (DENIED.ipv4, port))

    knocks = []
    with flooded():
        ask = asker(trial, (f"d{number}.denied.example" for number in itertools.count()))
        with traffic.Background(ask, knock, spray) as flood:
            assert_served(trial, flood, 30)
    assert total(trial.log.records(event="dns", verdict="deny")) >= ask.count
    assert total(trial.log.records(event="connect", verdict="deny")) >= len(knocks)


@only("serve")
def test_a_flood_of_denials_does_not_hide_another_clients(trial, flooded):
    def knock():
        for _ in range(20):
            with wire.connect(trial, *trial.proxy) as client:
                name = f"d{next(numbers)}.denied.example"
                assert wire.exchange(client, serve.plain_request(name, noisy)).status == 403

    numbers, noisy = itertools.count(), trial.issuer.token("noisy")
    with flooded(), traffic.Background(knock, knock) as flood:
        assert_served(trial, flood, 30)
        assert not trial.passes("connect", OTHER.name)
    assert trial.log.records(host=OTHER.name, client="agent-1", verdict="deny")
    assert total(trial.log.records(event="connect", client="noisy")) == next(numbers)


@contextlib.contextmanager
def stalled(trial, count):
    """Opens connections that never finish what they begin to say."""
    openings = [(trial.proxy, b""), (trial.proxy, b"CONNECT "), (trial.proxy, b"\5\2")]
    if trial.placement != "serve":
        openings += [((WILD.ipv4, 443), b""), ((WILD.ipv4, 443), hello.for_name(WILD.name)[:-1]),
                     ((WILD.ipv4, 80), wire.request(WILD.name)[:-1])]
    with contextlib.ExitStack() as clients:
        for destination, data in itertools.islice(itertools.cycle(openings), count):
            with contextlib.suppress(ConnectionError):
                clients.enter_context(wire.connect(trial, *destination)).sendall(data)
        yield


@only("run", "serve")
def test_a_flood_of_stalled_handshakes(trial, flooded):
    # Under `serve` the limit is for each token's name, so those who show none cannot spend it.
    trial.policy["limits"] = {"connections": 100 if trial.token else 4000}
    with flooded(), stalled(trial, 3000):
        assert trial.passing() == set(trial.kinds)


@only("run")
def test_stalled_handshakes_that_fill_the_limit_give_way(trial, flooded, clock):
    trial.policy["limits"] = {"connections": 100}
    with flooded(clock.env), contextlib.ExitStack() as stack:
        tunnel = stack.enter_context(serve.opened(trial, trial.new_name(), trial.echo.port, None))
        stack.enter_context(stalled(trial, 300))
        trial.log.wait_for(verdict="deny", reason="limit")
        assert wire.echoes(tunnel)
        for seconds in 4, 4:  # the second is for the denials to be heard
            clock.advance(trial, seconds)
        assert trial.passing() == set(trial.kinds)
        assert wire.echoes(tunnel)


@pytest.mark.slow
@only("run")
def test_a_flood_of_new_names_spends_only_its_own_budget(trial, flooded, internet):
    flooded_zone = f"flood.{WILD.name}"
    trial.policy["network"]["allow"].append(f"*.{flooded_zone}")
    # More than the resolver's cache holds.
    budget = trial.policy["network"]["wildcard_budget"]["names"] = 9000
    with flooded():
        ask = asker(trial, (f"f{number}.{flooded_zone}" for number in itertools.count()))
        with traffic.Background(ask) as flood:
            assert_served(trial, flood, 0)
            assert_served(trial, flood, 200)
    assert len([name for name in internet.dns.names() if name.endswith(flooded_zone)]) == budget
    assert total(trial.log.records(reason="wildcard-budget")) == ask.count - budget


@only("run")
def test_names_that_upstream_never_answers_do_not_stop_a_name_in_use(trial, flooded, internet,
                                                                     clock):
    def is_overwhelmed():
        for number in itertools.islice(numbers, 100):
            client.send(query(f"f{number}.{WILD.name}"))
        return not trial.passes("dns-udp")

    numbers, in_use = itertools.count(), trial.new_name()
    starts_with_f = f"udp dport 53 @th,168,8 {ord('f')}"
    with flooded(clock.env), harming(internet, "input", starts_with_f):
        assert trial.passes("http", in_use)
        clock.advance(trial, 11)  # past its time in the cache
        with wire.connect(trial, RESOLVER, 53, socket.SOCK_DGRAM) as client:
            wait_until(is_overwhelmed, "new names to fail", interval=0)
        assert trial.passes("http", in_use)
        for _ in range(2):  # each try's timeout
            clock.advance(trial, 5)


def test_queries_that_wait_for_upstream_do_not_hold_up_the_rest(fwctl, host):
    silent = host.socket(socket.AF_INET, socket.SOCK_DGRAM)
    silent.bind(("127.0.0.1", 5300))
    sandbox = fwctl.sandbox("--allow", WILD.name, "--resolver", "127.0.0.1:5300")
    question = query(WILD.name)

    def is_given_up():
        for _ in range(30):
            for _ in range(100):
                client.send(question)
            wire.ask(sandbox, "localhost")
        return sandbox.log.records(error="too many queries were waiting for upstream")

    with wire.connect(sandbox, RESOLVER, 53, socket.SOCK_DGRAM) as client:
        wait_until(is_given_up, "the oldest query to be given up", timeout=60, interval=0)


@pytest.mark.parametrize("sent", [b"GET / HTTP/9\r\n\r\n", wire.request(DENIED.name)],
                         ids=["malformed", "not-allowed"])
def test_a_connection_that_lingers_after_its_denial_gives_way(fwctl, sent):
    sandbox = fwctl.sandbox(policy=allowing(ALLOWED.name, limits={"connections": 1}))
    denied = wire.connect(sandbox, ALLOWED.ipv4, 80)
    denied.sendall(sent)
    assert denied.recv(12) == b"HTTP/1.1 403"
    assert wire.exchange(wire.connect(sandbox, ALLOWED.ipv4, 80),
                         wire.request(ALLOWED.name)).status == 200

"""Replicas share nothing, so they can stand behind a balancer or on one port, and come and go."""

import collections
import concurrent.futures
import contextlib
import itertools
import threading

import pytest

from lab.fwctl import allow, allowing
from lab.haproxy import Balancer
from lab.plan import ALLOWED, DENIED, endpoint
from lab.serve import PASSED, PORT, UNAUTHENTICATED, by_connect, by_http, by_socks5
from lab.waiting import wait_until
from lab.web import page

pytest_plugins = ["lab.serve"]

SANDBOXES, BATCH = 200, 20
REPLICA_PORTS = {4001: 9001, 4002: 9002, 4003: 9003}
POLICY = allowing(ALLOWED.name, "*.wild.example")

# Each sandbox asks for a name and a path that tell which it is.
WORKLOAD = 'curl -fsS "https://$0.wild.example/" "http://allowed.example/$0" "http://$1/$0"'


@pytest.fixture
def replicas(proxies):
    return [proxies.signed(POLICY, "--metrics", endpoint("127.0.0.1", metrics), port=port)
            for port, metrics in REPLICA_PORTS.items()]


@pytest.fixture
def balancer(host, replicas):
    backends = {replica.proxy: REPLICA_PORTS[replica.proxy[1]] for replica in replicas}
    with contextlib.closing(Balancer(host, host.scratch, ("127.0.0.1", PORT), backends)) as made:
        yield made


class Load:
    """Makes new connections without a pause. Leaving the block fails if any of them did."""

    def __init__(self, place, token):
        self._stop = threading.Event()
        self._pool = concurrent.futures.ThreadPoolExecutor()
        self._workers = [self._pool.submit(self._work, attempt, place, token)
                         for attempt in (by_connect, by_http, by_socks5)]

    def _work(self, attempt, place, token):
        for count in itertools.count():
            if self._stop.wait(0.002):
                return count
            assert attempt(place, ALLOWED.name, token) == PASSED

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        self.count = sum(worker.result() for worker in self._workers)


def allowed(replicas):
    return [record for replica in replicas
            for record in replica.log.records(event="connect", verdict="allow")]


def wait_for_traffic(replica):
    size = replica.log.path.stat().st_size
    wait_until(lambda: replica.log.path.read_bytes().count(b'"connect","conn"', size) >= 10,
               f"new connections at {replica.name}")


@pytest.mark.slow
def test_each_request_of_200_sandboxes_is_put_down_to_its_own(fwctl, proxies, replicas, balancer):
    names = [f"agent-{number}" for number in range(SANDBOXES)]
    for first in range(0, SANDBOXES, BATCH):
        batch = {name: fwctl.start(
            *allow("**"), "--", "sh", "-c", WORKLOAD, name, DENIED.name,
            env={"https_proxy": f"http://agent:{proxies.issuer.token(name)}@127.0.0.1:{PORT}"})
            for name in names[first:first + BATCH]}
        for name, process in batch.items():
            assert process.wait().stdout == page(f"{name}.wild.example") + page(ALLOWED.name)

    seen = collections.defaultdict(list)
    for replica in replicas:
        tunnels = replica.log.records(event="connect", via="connect")
        assert tunnels, f"{replica.name} had no share"
        for record in tunnels + replica.log.records(event="request"):
            seen[record["client"]].append((record["host"], record.get("path"), record["verdict"]))
    assert {name: sorted(records) for name, records in seen.items()} == {name: [
        (f"{name}.wild.example", None, "allow"), (ALLOWED.name, f"/{name}", "allow"),
        (DENIED.name, f"/{name}", "deny")] for name in names}


@pytest.mark.slow
def test_a_rolling_restart_under_load_fails_no_connection(proxies, replicas, balancer):
    with Load(balancer, proxies.issuer.token()) as load:
        for replica in replicas:
            wait_for_traffic(replica)
            replica.stop().check()
            replica.start()
            balancer.wait_for_backend(replica.proxy[1])
            wait_for_traffic(replica)
    assert len(allowed(replicas)) == load.count


@pytest.mark.slow
def test_replicas_share_a_port_and_one_can_replace_another(proxies):
    replicas = [proxies.signed(POLICY) for _ in range(2)]
    with Load(replicas[0], proxies.issuer.token()) as load:
        for replica in replicas * 2:
            wait_for_traffic(replica)
            replica.stop().check()
            replica.start()
    assert len(allowed(replicas)) == load.count
    assert {by_connect(replicas[0], ALLOWED.name, None) for _ in range(20)} == {UNAUTHENTICATED}


def test_budgets_are_for_each_replica(proxies):
    policy = {"network": {"allow": ["*.wild.example"], "wildcard_budget": {"names": 1}}}
    token = proxies.issuer.token()
    for port in (4001, 4002):
        replica = proxies.signed(policy, port=port)
        assert [by_http(replica, f"{label}{port}.wild.example", token) == PASSED
                for label in "ab"] == [True, False]

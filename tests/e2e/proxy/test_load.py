"""Many connections: at once, one after another, and past the limit."""

import itertools

import pytest

from lab import hello, servers, wire
from lab.fwctl import GATE, allow
from lab.plan import ALLOWED, OTHER
from lab.waiting import wait_until

# ASan otherwise holds on to freed memory, which would look like a leak.
NO_QUARANTINE = {"ASAN_OPTIONS": "quarantine_size_mb=0:thread_local_quarantine_size_kb=0"}


@pytest.mark.slow
def test_thousands_of_connections_are_served_at_once(fwctl, internet):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    clients = [wire.connect(sandbox, ALLOWED.ipv4, 80) for _ in range(3000)]
    for _ in range(2):
        for client in clients:
            client.sendall(wire.request(ALLOWED.name))
        assert {wire.read_response(client).status for client in clients} == {200}
    assert len(sandbox.log.records(event="connect", verdict="allow")) == len(clients)
    assert len(sandbox.log.records(event="request", verdict="allow")) == 2 * len(clients)


@pytest.mark.slow
def test_ten_thousand_connections_leave_nothing_behind(fwctl):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name, f"{OTHER.ipv4}:80"), env=NO_QUARANTINE)
    gate = sandbox.process.descendant(GATE)
    # Where to connect, what to send, and whether to wait for a reply before closing.
    visits = itertools.cycle([
        ((ALLOWED.ipv4, 80), wire.request(ALLOWED.name), True),
        ((ALLOWED.ipv4, 80), wire.request(ALLOWED.name), False),
        ((ALLOWED.ipv4, 80), wire.request("denied.example"), True),
        ((ALLOWED.ipv4, 443), hello.for_name(ALLOWED.name), True),
        ((ALLOWED.ipv4, 443), hello.for_name(ALLOWED.name)[:20], False),
        ((OTHER.ipv4, 80), wire.request(OTHER.name), True),
        (sandbox.proxy, b"", False),
    ])

    def visit(count):
        for destination, data, wait in itertools.islice(visits, count):
            with wire.connect(sandbox, *destination) as client:
                client.sendall(data)
                if wait:
                    assert client.recv(65536)

    descriptors = gate.num_fds()
    visit(500)
    memory = gate.memory_info().rss
    visit(10000)
    # The slack is for an idle pipe or resolver socket, and comes to 100 bytes a connection.
    wait_until(lambda: gate.num_fds() <= descriptors + 4,
               lambda: f"{gate.num_fds()} descriptors to fall to {descriptors}")
    assert gate.memory_info().rss - memory < 1_000_000


def test_a_connection_past_the_limit_is_refused_at_once(fwctl, internet):
    server = internet.serve(servers.echo)
    sandbox = fwctl.sandbox(*allow(f"{ALLOWED.ipv4}:{server.port}"),
                            policy={"limits": {"connections": 3}})
    clients = [wire.connect(sandbox, ALLOWED.ipv4, server.port) for _ in range(3)]
    assert all(map(wire.echoes, clients))

    assert wire.is_reset(sandbox, ALLOWED.ipv4, server.port)
    sandbox.log.wait_for(event="connect", verdict="deny", reason="limit")
    assert len(server.visits) == 3
    assert all(map(wire.echoes, clients))

    clients[0].close()
    sandbox.log.wait_for(event="close")
    assert wire.echoes(wire.connect(sandbox, ALLOWED.ipv4, server.port))

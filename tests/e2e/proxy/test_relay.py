"""Once a connection is allowed, it behaves as it would with no gate in between."""

import concurrent.futures
import hashlib
import random
import socket
import struct
import threading
import time

import pytest

from lab import hello, servers, wire
from lab.fwctl import allow
from lab.plan import ALLOWED, IPV4_ONLY, IPV6_ONLY, OTHER, endpoint
from lab.waiting import TIMEOUT, wait_until

PAYLOAD = random.Random(1).randbytes(8 << 20)
MIB = 1 << 20


def digest(data):
    """Stands in for megabytes in an assertion."""
    return len(data), hashlib.sha256(data).hexdigest()


def read_slowly(connection):
    chunks = []
    while chunk := connection.recv(32768):
        chunks.append(chunk)
        time.sleep(0.001)
    return b"".join(chunks)


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


@pytest.fixture
def open_stream(fwctl, internet):
    """Serves a handler, and returns the Sandbox, the Server and a raw TCP connection to it."""
    def opened(handler, **options):
        server = internet.serve(handler)
        sandbox = fwctl.sandbox(*allow(f"{ALLOWED.name}:{server.port}"), **options)
        address, = wire.resolve(sandbox, ALLOWED.name)
        return sandbox, server, wire.connect(sandbox, address, server.port)
    return opened


@pytest.mark.parametrize("route", ["A", "AAAA", "tunnel"])
def test_a_server_that_speaks_first_is_heard(fwctl, internet, route):
    server = internet.serve(servers.speak_first)
    sandbox = fwctl.sandbox(*allow(f"{ALLOWED.name}:{server.port}"))
    if route == "tunnel":
        client, _ = wire.tunnel(sandbox, ALLOWED.name, server.port)
    else:
        client = wire.connect(sandbox, *wire.resolve(sandbox, ALLOWED.name, route), server.port)
    assert wire.read(client, len(servers.GREETING)) == servers.GREETING
    assert wire.echoes(client)


def test_bulk_data_flows_both_ways_at_once(open_stream):
    sandbox, _, client = open_stream(servers.echo)
    with client, concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(client.sendall, PAYLOAD)
        assert digest(wire.read(client, len(PAYLOAD))) == digest(PAYLOAD)
    sandbox.log.wait_for(event="close", bytes_out=len(PAYLOAD), bytes_in=len(PAYLOAD))


def test_a_slow_server_gets_every_byte_after_the_client_closes(open_stream):
    _, server, client = open_stream(read_slowly)
    with client:
        client.sendall(PAYLOAD)
    assert digest(server.result()) == digest(PAYLOAD)


def test_a_slow_client_gets_every_byte_after_it_half_closes(open_stream):
    _, _, client = open_stream(servers.answer_after_end)
    client.sendall(PAYLOAD)
    client.shutdown(socket.SHUT_WR)
    assert digest(read_slowly(client)) == digest(PAYLOAD)


def test_a_client_can_go_on_sending_after_the_server_half_closes(open_stream):
    _, server, client = open_stream(servers.half_close_first)
    with client:
        assert servers.capture(client) == servers.GREETING
        client.sendall(PAYLOAD)
    assert digest(server.result()) == digest(PAYLOAD)


def test_an_http_client_that_half_closes_gets_its_response(fwctl, internet):
    def answer(connection):
        servers.read_head(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(PAYLOAD))
        connection.sendall(PAYLOAD)

    internet.serve(answer, port=8080)
    client = wire.connect(fwctl.sandbox(*allow("allowed.example:8080")), ALLOWED.ipv4, 8080)
    client.sendall(wire.request("allowed.example:8080"))
    client.shutdown(socket.SHUT_WR)
    servers.read_head(client)
    assert digest(read_slowly(client)) == digest(PAYLOAD)


def test_what_a_workload_sent_just_before_it_exited_arrives(fwctl, internet):
    server = internet.serve(servers.capture)
    script = f"head -c {MIB} /dev/zero >/dev/tcp/{ALLOWED.ipv4}/{server.port}"
    fwctl.run(*allow(f"{ALLOWED.ipv4}:{server.port}"), "--", "bash", "-c", script).check()
    assert len(server.result()) == MIB


def test_a_client_that_does_not_read_holds_the_server_back(open_stream):
    def flood(connection):
        connection.settimeout(0.5)
        for _ in range(32):
            connection.sendall(PAYLOAD)

    _, server, _ = open_stream(flood)
    assert isinstance(server.result(), TimeoutError)


def test_a_servers_reset_is_not_passed_off_as_a_clean_end(open_stream):
    sandbox, _, client = open_stream(lambda connection: connection.recv(1) and reset(connection))
    client.sendall(b"x")
    with pytest.raises(ConnectionResetError):
        client.recv(1)
    assert sandbox.log.wait_for(event="close")["error"]


def test_a_clients_reset_ends_the_servers_side(open_stream):
    _, server, client = open_stream(servers.echo)
    assert wire.echoes(client)
    reset(client)
    assert isinstance(server.result(), ConnectionResetError)


def test_streams_that_are_silent_for_half_an_hour_survive(fwctl, internet, clock):
    def answer_late(connection):
        servers.read_head(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n")
        later.wait(TIMEOUT)
        connection.sendall(b"late")

    later = threading.Event()
    raw = internet.serve(servers.echo)
    internet.serve(servers.echo, port=8443)
    internet.serve(answer_late, port=8080)
    sandbox = fwctl.sandbox(*allow(f"{ALLOWED.ipv4}:{raw.port}", "allowed.example:8443",
                                   "allowed.example:8080"), env=clock.env)
    tcp, tls, http = (wire.connect(sandbox, ALLOWED.ipv4, port) for port in (raw.port, 8443, 8080))
    assert wire.echoes(tcp) and wire.echoes(tls, hello.for_name(ALLOWED.name))
    http.sendall(wire.request("allowed.example:8080"))
    servers.read_head(http)

    clock.advance(sandbox, 1860)
    later.set()
    assert wire.echoes(tcp) and wire.echoes(tls) and wire.read(http, 4) == b"late"
    tcp.close()
    assert sandbox.log.wait_for(event="close")["duration_ms"] > 1800 * 1000


def test_stalled_handshakes_are_reaped(fwctl, host, clock):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name), env=clock.env)
    openings = [((ALLOWED.ipv4, 443), b""),
                ((ALLOWED.ipv4, 443), hello.for_name(ALLOWED.name)[:-1]),
                ((ALLOWED.ipv4, 80), wire.request(ALLOWED.name)[:-1]),
                (sandbox.proxy, b"CONNECT ")]
    clients = [wire.connect(sandbox, *destination) for destination, _ in openings]
    for client, (_, data) in zip(clients, openings):
        client.sendall(data)

    clock.advance(sandbox, 20)
    assert sandbox.log.records(event="connect") == []
    clock.advance(sandbox, 11)
    for client in clients:
        servers.capture(client)
    sandbox.log.wait_for_many(3, event="connect", verdict="deny")
    assert host.packets.all() == []


def test_keep_alive_watches_for_a_dead_server(open_stream, host):
    _, server, client = open_stream(servers.echo)
    assert wire.echoes(client)
    wait_until(lambda: "keepalive" in host.shell(f"ss -Htno dport {server.port}"),
               "a keep-alive timer on the gate's socket")


@pytest.mark.parametrize("site, address", [(IPV4_ONLY, ALLOWED.ipv6), (IPV6_ONLY, ALLOWED.ipv4)],
                         ids=["ipv4-server", "ipv6-server"])
def test_the_two_sides_may_be_of_different_families(fwctl, site, address):
    client = wire.connect(fwctl.sandbox(*allow(site.name)), address, 80)
    assert wire.exchange(client, wire.request(site.name)).headers["X-Address"] in site.addresses


@pytest.mark.parametrize("breakage", [
    "ip -6 route del default",
    "nft 'table ip6 t { chain c { type filter hook output priority 0; policy drop; }; }'",
], ids=["no-route", "black-hole"])
def test_a_broken_family_falls_back_to_the_other(fwctl, host, breakage):
    host.shell(breakage)
    client = wire.connect(fwctl.sandbox(*allow(ALLOWED.name)), ALLOWED.ipv6, 80)
    assert wire.exchange(client, wire.request(ALLOWED.name)).headers["X-Address"] == ALLOWED.ipv4


def test_an_address_that_refuses_falls_back_to_the_next(fwctl, internet):
    server = internet.serve(servers.echo, OTHER.ipv4)
    internet.dns.set(ALLOWED.name, ALLOWED.ipv4, OTHER.ipv4)
    sandbox = fwctl.sandbox(*allow(f"{ALLOWED.name}:{server.port}"))
    assert ALLOWED.ipv4 in wire.resolve(sandbox, ALLOWED.name)
    assert wire.echoes(wire.connect(sandbox, ALLOWED.ipv4, server.port))


def test_a_name_keeps_working_after_all_its_addresses_change(fwctl, internet, clock):
    server = internet.serve(servers.echo)
    sandbox = fwctl.sandbox(*allow(ALLOWED.name, f"{ALLOWED.name}:{server.port}"), env=clock.env)
    expired, = wire.resolve(sandbox, ALLOWED.name)
    internet.dns.set(ALLOWED.name, OTHER.ipv4)
    clock.advance(sandbox, 60)

    assert wire.echoes(wire.connect(sandbox, expired, server.port))
    assert server.visits == [OTHER.ipv4]
    response = wire.exchange(wire.connect(sandbox, expired, 80), wire.request(ALLOWED.name))
    assert response.headers["X-Address"] == OTHER.ipv4
    assert wire.resolve(sandbox, ALLOWED.name) == [OTHER.ipv4]


@pytest.mark.parametrize("address", [ALLOWED.ipv4, ALLOWED.ipv6])
def test_a_connection_out_leaves_its_port_free_to_listen_on(fwctl, internet, address):
    server = internet.serve(servers.echo)
    sandbox = fwctl.sandbox(*allow(endpoint(address, server.port)))
    client = wire.connect(sandbox, address, server.port)
    assert wire.echoes(client)
    with sandbox.socket(client.family) as listener:
        listener.bind(("", server.port))

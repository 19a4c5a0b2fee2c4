"""What passes a fence and what does not, in each placement of `fwctl up`."""

import contextlib
import socket

import pytest

from lab import servers, wire
from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.fence import UP_PLACEMENTS
from lab.plan import ALLOWED, DENIED, endpoint, family_of
from lab.waiting import TIMEOUT, wait_until

ECHO_REQUESTS = {socket.AF_INET: (socket.IPPROTO_ICMP, b"\x08\0\0\0\0\0\0\1"),
                 socket.AF_INET6: (socket.IPPROTO_ICMPV6, b"\x80\0\0\0\0\0\0\1")}


@pytest.fixture(params=UP_PLACEMENTS)
def fence(fences, request):
    return fences.make(request.param)


@pytest.fixture
def shared(fences):
    return fences.make("shared")


def udp_client(place, address):
    return wire.connect(place, address, 443, socket.SOCK_DGRAM), b"hello"


def ping_client(place, address):
    protocol, request = ECHO_REQUESTS[family_of(address)]
    client = place.socket(family_of(address), socket.SOCK_DGRAM, protocol)
    client.settimeout(TIMEOUT)
    client.connect((address, 0))
    return client, request


def test_names_decide(fence, witness):
    fence.allow(ALLOWED.name).start()
    assert passes(fence, ALLOWED.name) == EVERYWHERE
    assert passes(fence, DENIED.name) == NOWHERE
    witness.assert_closed(fence)
    fence.allow(DENIED.name).start()
    assert passes(fence, DENIED.name) == EVERYWHERE


@pytest.mark.parametrize("protocol, make_client", [("udp", udp_client), ("icmp", ping_client)])
def test_udp_and_icmp_are_rejected_and_logged(fence, host, protocol, make_client):
    fence.place.write("/proc/sys/net/ipv4/ping_group_range", "0 0")
    fence.allow(ALLOWED.name).start()
    for address in ALLOWED.addresses:
        client, data = make_client(fence, address)
        with client, pytest.raises(OSError) as raised:
            client.send(data)
            client.recv(1)
        assert raised.type is not TimeoutError
        drop = fence.log.wait_for(event="drop", address=address, verdict="deny")
        assert drop["protocol"].startswith(protocol)
    assert host.packets.all() == []

    fence.down()
    for address in ALLOWED.addresses:
        client, data = make_client(fence, address)
        with client:
            client.send(data)
        wait_until(lambda: host.packets.to(address), "the packet to arrive")


@pytest.mark.slow
@pytest.mark.parametrize("speaker", ["client", "server"])
@pytest.mark.parametrize("tracked", [False, True], ids=["untracked", "tracked"])
def test_older_connections_are_cut(fence, internet, speaker, tracked):
    """Connection tracking takes whoever speaks first on an unknown connection for its opener."""
    if tracked:
        fence.place.shell("nft -f -", input="table inet tracking { chain output {"
                          " type filter hook output priority 0; ct state new counter; }; }")
    with internet.listen() as listener:
        pairs = [(wire.connect(fence, address, listener.getsockname()[1]), listener.accept()[0])
                 for address in DENIED.addresses]
    for client, server in pairs:
        client.sendall(b"before")
        assert server.recv(100) == b"before"

    fence.start()
    for client, server in pairs:
        with client, server:
            server.settimeout(0.3)
            if speaker == "server":
                server.sendall(b"anything to say?")
                with contextlib.suppress(ConnectionError, TimeoutError):
                    client.settimeout(0.3)
                    client.recv(100)
                client.settimeout(TIMEOUT)
            with pytest.raises(ConnectionError):
                client.sendall(b"after")
                while client.recv(100):
                    pass
                client.sendall(b"after")
            with contextlib.suppress(ConnectionResetError, TimeoutError):
                assert server.recv(100) == b""


@pytest.mark.parametrize("speaker", ["client", "server"])
def test_older_udp_flows_are_cut(shared, host, internet, speaker):
    pairs = []
    for address in DENIED.addresses:
        server = internet.socket(family_of(address), socket.SOCK_DGRAM)
        server.settimeout(TIMEOUT)
        server.bind((address, 0))
        client = wire.connect(shared, address, server.getsockname()[1], socket.SOCK_DGRAM)
        client.send(b"before")
        server.connect(server.recvfrom(100)[1])
        pairs.append((client, server))

    shared.start()
    host.packets.clear()
    for client, server in pairs:
        with client, server:
            if speaker == "server":
                server.send(b"anything to say?")
            with contextlib.suppress(OSError):
                client.send(b"after")
    assert [packet for packet in host.packets.all() if packet.protocol == "udp"] == []


def test_replies_to_inbound_connections_pass(shared, host, internet):
    port = host.serve(servers.speak_first).port
    shared.start()
    for address in (host.ipv4, host.ipv6):
        with wire.connect(internet, address, port) as client:
            assert wire.read(client, len(servers.GREETING)) == servers.GREETING
            assert wire.echoes(client, bytes(50_000))
    assert shared.log.records(event="drop") == []


def test_replies_of_a_udp_server_pass(shared, host, internet):
    shared.start()
    for address in (host.ipv4, host.ipv6):
        with (host.socket(family_of(address), socket.SOCK_DGRAM) as server,
              wire.connect(internet, address, 5000, socket.SOCK_DGRAM) as client):
            server.settimeout(TIMEOUT)
            server.bind((address, 5000))
            client.send(b"ping")
            server.sendto(*server.recvfrom(100))
            assert client.recv(100) == b"ping"


def test_loopback_and_own_addresses_are_free_but_for_dns(shared, host):
    port = host.serve(servers.echo).port
    shared.start()
    for address in ("127.0.0.1", "127.0.0.2", "::1", host.ipv4, host.ipv6):
        with wire.connect(shared, address, port) as client:
            assert wire.echoes(client)
        assert wire.resolve(shared, DENIED.name, server=address) == []
    assert shared.log.records(event="connect") == []


def test_an_address_rule_opens_its_port_alone(fence, internet):
    listed, unlisted = internet.serve(servers.echo), internet.serve(servers.echo)
    fence.allow(*(endpoint(address, listed.port) for address in ALLOWED.addresses)).start()
    for address in ALLOWED.addresses:
        assert wire.is_reset(fence, address, unlisted.port)
        with wire.connect(fence, address, listed.port) as client:
            assert wire.echoes(client)
    assert (listed.visits, unlisted.visits) == (ALLOWED.addresses, [])


def test_forwarded_traffic_is_rejected_and_logged(shared, fences, witness):
    nested = fences.container(fences.lan())
    shared.start()
    witness.assert_closed(nested)
    for address in DENIED.addresses:
        shared.log.wait_for(event="drop", address=address, verdict="deny")
    shared.down()
    witness.assert_open(nested)

"""Traffic that is neither TCP nor DNS is rejected at once, and logged."""

import contextlib
import socket

import pytest

from lab import wire
from lab.fwctl import allow
from lab.plan import ALLOWED, RESOLVER

ECHO_REQUESTS = {ALLOWED.ipv4: (socket.AF_INET, socket.IPPROTO_ICMP, b"\x08\0\0\0\0\0\0\1"),
                 ALLOWED.ipv6: (socket.AF_INET6, socket.IPPROTO_ICMPV6, b"\x80\0\0\0\0\0\0\1")}


@pytest.fixture
def sandbox(fwctl):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name, f"{ALLOWED.ipv4}:123"))
    for kind in ("A", "AAAA"):
        assert wire.resolve(sandbox, ALLOWED.name, kind)
    return sandbox


def assert_rejected(client, data):
    client.settimeout(5)
    with pytest.raises(OSError) as raised:
        client.send(data)
        client.recv(1)
    assert raised.type is not TimeoutError


@pytest.mark.parametrize("address", ALLOWED.addresses)
@pytest.mark.parametrize("port", [443, 123], ids=["quic", "ntp"])
def test_udp_is_rejected_even_to_an_allowed_host(sandbox, host, address, port):
    assert_rejected(wire.connect(sandbox, address, port, socket.SOCK_DGRAM), b"hello")
    sandbox.log.wait_for(event="drop", protocol="udp", address=address, port=port, verdict="deny")
    assert host.packets.except_dns() == []


@pytest.mark.parametrize("address", ALLOWED.addresses)
def test_ping_is_rejected_or_impossible(sandbox, host, address):
    family, protocol, packet = ECHO_REQUESTS[address]
    try:
        client = sandbox.socket(family, socket.SOCK_DGRAM, protocol)
    except PermissionError:
        return
    client.connect((address, 0))
    assert_rejected(client, packet)
    sandbox.log.wait_for(event="drop", address=address, verdict="deny")
    assert host.packets.except_dns() == []


@pytest.mark.parametrize("family, kind, protocol", [
    (socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP),
    (socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6),
    (socket.AF_PACKET, socket.SOCK_RAW, 0),
], ids=["ipv4", "ipv6", "packet"])
def test_raw_sockets_are_unavailable(sandbox, family, kind, protocol):
    with pytest.raises(OSError):
        sandbox.socket(family, kind, protocol)


def test_dns_over_tls_is_no_way_round(sandbox, host):
    assert wire.is_reset(sandbox, RESOLVER, 853)
    assert host.packets.except_dns() == []


def test_a_flood_of_drops_is_accounted_for(fwctl, host):
    sandbox = fwctl.sandbox()
    client = sandbox.socket(kind=socket.SOCK_DGRAM)
    for _ in range(5000):
        with contextlib.suppress(OSError):
            client.sendto(b"hello", (ALLOWED.ipv4, 9))
    sandbox.stop()
    assert sum(record.get("count", 1) for record in sandbox.log.records(event="drop")) == 5000
    assert host.packets.all() == []

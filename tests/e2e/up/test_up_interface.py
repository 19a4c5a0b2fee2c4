"""`fwctl up --interface`: the guests behind a bridge. test_guest.py has one behind a tap."""

import contextlib
import socket

import pytest

from lab import entrances, servers, wire
from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.fence import tables
from lab.plan import ALLOWED, DENIED, OTHER, endpoint, family_of
from lab.prober import probe
from lab.waiting import TIMEOUT


@pytest.fixture
def fence(fences):
    return fences.make("interface").allow(ALLOWED.name)


def test_each_guest_is_named_in_the_log(fences, fence):
    guests = fence.place, fences.container(fence.lan)
    fence.start()
    assert fence.log.records(event="start", placement="interface")
    for guest in guests:
        probe(guest, patience=TIMEOUT)
        for client, address in zip(guest.addresses, ALLOWED.addresses):
            assert entrances.by_sni(guest, ALLOWED.name, address)
            fence.log.wait_for(event="connect", client=client, verdict="allow")
            fence.log.wait_for(event="connect", client=client, verdict="deny")
            fence.log.wait_for(event="dns", client=client, host=DENIED.name)
            fence.log.wait_for(event="drop", client=client, protocol="udp")


def test_a_guest_that_joins_later_is_fenced(fences, fence, witness):
    fence.start()
    late = fences.container(fence.lan)
    witness.assert_closed(late)
    assert entrances.by_sni(late, ALLOWED.name)


def test_no_forwarding_is_needed(fences, host):
    host.shell("sysctl net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0")
    fence = fences.behind(fences.lan(forwarded=False)).allow(ALLOWED.name).start()
    assert passes(fence, ALLOWED.name) == EVERYWHERE
    assert host.shell("sysctl -n net.ipv4.ip_forward net.ipv6.conf.all.forwarding") == "0\n0\n"


@pytest.mark.parametrize("bystander", ["host", "other-interface"])
def test_other_traffic_is_left_alone(fences, fence, host, witness, bystander):
    place = host if bystander == "host" else fences.container(fences.lan())
    fence.start()
    assert tables(host) == {"inet lab", f"inet fwctl-{fence.lan.name}"}
    witness.assert_open(place)
    assert fence.log.records(verdict="deny") == []


def test_the_proxy_is_on_the_interfaces_addresses_for_guests_alone(fence, host, internet):
    fence.start()
    for address in fence.lan.addresses:
        fence.proxy = address, fence.proxy[1]
        assert entrances.by_connect(fence, ALLOWED.name)
    ports = {int(line.split()[3].rpartition(":")[2])
             for line in host.shell("ss -Hltn").splitlines()}
    assert [(address, port) for address in (host.ipv4, host.ipv6) for port in ports
            if internet.accepts(address, port)] == []


def test_guests_reach_the_host_only_by_rule(fence, host):
    server = host.serve(servers.echo)
    addresses = [*fence.lan.addresses, host.ipv4, host.ipv6]
    fence.start()
    for address in addresses:
        with contextlib.suppress(ConnectionRefusedError):
            assert wire.is_reset(fence, address, server.port)
    assert server.visits == []

    fence.allow(*(endpoint(address, server.port) for address in addresses)).reload().check()
    for address in addresses:
        with wire.connect(fence, address, server.port) as client:
            assert wire.echoes(client)


@pytest.mark.parametrize("port, arrives", [(67, True), (5000, False)], ids=["dhcp", "other"])
def test_of_udp_only_dhcp_reaches_the_host(fence, host, port, arrives):
    fence.start()
    with (host.socket(kind=socket.SOCK_DGRAM) as server,
          fence.socket(socket.AF_INET, socket.SOCK_DGRAM) as client):
        server.bind(("", port))
        server.settimeout(TIMEOUT if arrives else 0.3)
        client.bind(("", 68))
        client.sendto(b"discover", (fence.lan.ipv4, port))
        with contextlib.nullcontext() if arrives else pytest.raises(TimeoutError):
            assert server.recv(100) == b"discover"


@pytest.mark.parametrize("caller", ["host", "other-interface"])
def test_connections_to_a_guest_work(fences, fence, host, caller):
    place = host if caller == "host" else fences.container(fences.lan())
    port = fence.place.serve(servers.echo).port
    fence.start()
    for address in fence.place.addresses:
        with wire.connect(place, address, port) as client:
            assert wire.echoes(client, bytes(50_000))


def test_two_interfaces_keep_their_own_policies_and_guests(fences, fence):
    second = fences.make("interface").allow(OTHER.name).start()
    server = second.place.serve(servers.echo)
    fence.start()
    assert (passes(fence, ALLOWED.name), passes(fence, OTHER.name)) == (EVERYWHERE, NOWHERE)
    assert (passes(second, ALLOWED.name), passes(second, OTHER.name)) == (NOWHERE, EVERYWHERE)
    for address in second.place.addresses:
        assert wire.is_reset(fence, address, server.port)
    assert server.visits == []

    for address in second.lan.addresses:
        with fence.socket(family_of(address)) as client, pytest.raises(ConnectionError):
            client.settimeout(TIMEOUT)
            client.connect((address, second.proxy[1]))
            client.recv(1)


@pytest.mark.parametrize("name, set_up", [
    ("absent", ""),
    ("lo", ""),
    ("eth0", ""),
    ("bare", "ip link add bare type bridge"),
    ("port", "ip link add bridge0 type bridge; ip link add port master bridge0 type veth;"
             " ip address add 172.16.9.1/24 dev port"),
], ids=["absent", "loopback", "default-route", "no-address", "port-of-a-bridge"])
def test_an_interface_that_cannot_be_fenced_is_refused(fences, host, name, set_up):
    host.shell(set_up)
    refused = fences.as_root("up", "--interface", name)
    assert refused.status == 1 and name in refused.stderr, refused
    assert tables(host) == set()

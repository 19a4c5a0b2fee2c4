"""Containers inside a fence, on bridges with the names that an engine gives them."""

import socket

import pytest

from lab import entrances, servers, wire
from lab.fence_network import Container, Lan, forward
from lab.plan import ALLOWED, DENIED, OTHER, RESOLVER, family_of
from lab.prober import QUERY
from lab.waiting import wait_until

IP_TRANSPARENT = 19
USER_DEFINED = "br-0123456789ab"

FILTER_BRIDGES = """
for file in /proc/sys/net/bridge/bridge-nf-call-ip*tables; do [ ! -e $file ] || echo $1 >$file; done
"""


@pytest.fixture
def inner():
    """Makes a container on a Lan of `outer`."""
    made = []

    def make(outer, lan):
        made.append(Container(outer))
        return lan.join(made[-1])
    yield make
    for container in made:
        container.close()


@pytest.mark.parametrize("filters_bridges", [0, 1])
@pytest.mark.parametrize("placement", ["shared", "pid", "island", "split"])
def test_a_later_bridge_is_under_the_policy(fences, inner, witness, placement, filters_bridges):
    if placement == "island":
        outer = fences.container()
        outer.shell("ip link add docker0 type bridge")  # an engine may start first
        fence = fences.around(outer, "--pid", outer.pid)
    else:
        fence = fences.make(placement)
    outer = fence.allow(ALLOWED.name).start().place
    forward(outer)
    outer.shell(FILTER_BRIDGES, filters_bridges)
    lan = Lan(outer, 9, name=USER_DEFINED)
    first, second = inner(outer, lan), inner(outer, lan)

    witness.assert_closed(first)
    fence.log.wait_for(event="dns", host=DENIED.name, verdict="deny")
    for tcp in (False, True):
        assert entrances.by_dns(first, ALLOWED.name, server=RESOLVER, tcp=tcp)
    for address in ALLOWED.addresses:
        assert entrances.by_sni(first, ALLOWED.name, address)
        assert not entrances.by_sni(first, OTHER.name, address)
    fence.log.wait_for(event="drop", address=DENIED.ipv4, protocol="udp")

    peer, own = second.serve(servers.echo), outer.serve(servers.echo)
    for place, addresses, port in [(first, second.addresses, peer.port),
                                   (outer, second.addresses, peer.port),
                                   (first, lan.addresses, own.port)]:
        for address in addresses:
            with wire.connect(place, address, port) as client:
                assert wire.echoes(client)
    assert {drop.get("protocol") for drop in fence.log.records(event="drop")} == {"udp"}

    fence.allow(DENIED.name).reload().check()
    assert entrances.by_sni(first, DENIED.name, DENIED.ipv4)
    assert witness.arrived() & {("tcp", address) for address in DENIED.addresses}


def test_another_bridge_is_rejected_until_it_has_a_fence(fences, inner, host):
    fence = fences.make("shared").allow(ALLOWED.name).start()
    forward(host)
    lan = Lan(host, 9, name="br-lan")
    guest = inner(host, lan)
    with pytest.raises(ConnectionRefusedError):
        wire.connect(guest, ALLOWED.ipv4, 443)
    fence.log.wait_for(event="drop", address=ALLOWED.ipv4)
    fences.behind(lan, guest).allow(ALLOWED.name).start()
    assert entrances.by_sni(guest, ALLOWED.name)


def test_a_bridge_with_its_own_fence_keeps_that_policy(fences, inner, host):
    lan = Lan(host, 9, name="docker0")
    guest = inner(host, lan)
    fences.behind(lan, guest).allow(OTHER.name).start()
    fences.make("shared").allow(ALLOWED.name).start()
    assert entrances.by_sni(guest, OTHER.name, OTHER.ipv4)
    assert not entrances.by_sni(guest, ALLOWED.name)


def test_the_gates_ports_are_closed_to_the_outside(fences, host, internet):
    fence = fences.make("shared").allow(DENIED.name).start()

    def ports(kind):
        return {int(line.split()[3].rpartition(":")[2])
                for line in host.shell(f"ss -Hln{kind}").splitlines()}

    [udp] = ports("u")
    assert len(ports("t")) == 3
    for address in (host.ipv4, host.ipv6):
        with internet.socket(family_of(address), socket.SOCK_DGRAM) as client:
            client.sendto(QUERY, (address, udp))
        assert [port for port in ports("t") if internet.accepts(address, port)] == []
    assert not entrances.by_dns(fence, OTHER.name)
    assert [record["host"] for record in fence.log.records(event="dns")] == [OTHER.name]


def test_no_reply_goes_to_a_source_that_is_not_the_containers(fences, inner, host):
    host.shell("for file in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$file; done")
    forward(host)
    guest = inner(host, Lan(host, 9, name="docker0"))
    fence = fences.make("shared").allow(ALLOWED.name).start()
    with guest.socket(kind=socket.SOCK_DGRAM) as client:
        client.setsockopt(socket.SOL_IP, IP_TRANSPARENT, 1)
        client.bind((DENIED.ipv4, 4433))
        client.sendto(QUERY, (RESOLVER, 53))
    fence.log.wait_for(event="drop", address=RESOLVER)
    assert entrances.by_sni(guest, ALLOWED.name)
    assert host.packets.to(DENIED.ipv4) == []


def test_nothing_from_outside_is_queued_before_the_rules(fences, host, internet, program):
    host.shell("mkdir -p -m 700 /run/fwctl; mkfifo /run/fwctl/denials")  # holds `up` back
    up = host.start(program, "up", "--foreground", "--log=/run/log")
    wait_until(lambda: "[::]:20053" in host.shell("ss -Hlnu"), lambda: f"{up}")
    for address in (host.ipv4, host.ipv6):
        with internet.socket(family_of(address), socket.SOCK_DGRAM) as client:
            client.sendto(QUERY, (address, 20053))
        assert not internet.accepts(address, 9)  # by now the query has come too
    assert [line.split()[1] for line in host.shell("ss -Hlnu").splitlines()] == ["0", "0"]
    up.popen.kill()
    up.wait()


@pytest.mark.parametrize("name, setup", [
    ("br-provider-net", "ip route add default via $2 dev $1 metric 9999"),
    ("docker0", "ip link add uplink type vxlan id 1 dstport 4789; ip link set uplink master $1"),
])
def test_a_way_out_that_is_named_like_a_bridge_stays_closed(fences, inner, host, name, setup):
    far = inner(host, Lan(host, 9, name=name))
    address, port = far.addresses[0], far.serve(servers.echo).port
    host.shell(setup, name, address)
    assert wire.echoes(wire.connect(host, address, port))
    assert f"{name} is named like" in fences.as_root("up", "--allow", ALLOWED.name).check().stderr
    udp = {"kind": socket.SOCK_DGRAM}
    with far.socket(**udp) as server, host.socket(**udp) as client:
        server.bind((address, 4433))
        with pytest.raises(PermissionError):
            client.sendto(b"fenced", (address, 4433))
        fences.as_root("down").check()
        with host.socket(kind=socket.SOCK_DGRAM) as later:
            later.sendto(b"open", (address, 4433))
        assert server.recv(100) == b"open"

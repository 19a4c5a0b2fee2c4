"""Rules for addresses and for the host's loopback, and the vetting of what names resolve to."""

import pytest

from lab import entrances, servers, wire
from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.fwctl import allow
from lab.plan import ALLOWED, DENIED, INTRANET, endpoint, family_of

NOT_PUBLIC = {
    "private": INTRANET.ipv4,
    "private-172": "172.16.0.1",
    "private-192": "192.168.0.1",
    "shared": "100.64.0.1",
    "benchmarking": "198.18.0.1",
    "loopback": "127.0.0.1",
    "unspecified": "0.0.0.0",
    "multicast": "233.252.0.1",
    "unique-local": INTRANET.ipv6,
    "loopback-ipv6": "::1",
    "mapped": f"::ffff:{INTRANET.ipv4}",
    "nat64": f"64:ff9b::{INTRANET.ipv4}",
    "6to4": "2002:a63:a::1",
}


def lookups(sandbox, name):
    return wire.resolve(sandbox, name, "A") + wire.resolve(sandbox, name, "AAAA")


def private(name, **keys):
    return {"network": {"allow": [{"host": name, "private": True, **keys}]}}


@pytest.mark.parametrize("network, inside, outside", [
    (ALLOWED.ipv4, ALLOWED.ipv4, DENIED.ipv4),
    ("203.0.113.8/30", ALLOWED.ipv4, DENIED.ipv4),
    ("10.99.0.0/24", INTRANET.ipv4, DENIED.ipv4),
    (ALLOWED.ipv6, ALLOWED.ipv6, DENIED.ipv6),
    ("2001:db8:1::10/127", ALLOWED.ipv6, DENIED.ipv6),
    ("fd00:99::/64", INTRANET.ipv6, DENIED.ipv6),
])
def test_an_address_rule_opens_its_addresses_on_its_port(fwctl, host, internet, network, inside,
                                                         outside):
    server = internet.serve(servers.echo)
    sandbox = fwctl.sandbox(*allow(endpoint(network, server.port)))
    assert wire.is_reset(sandbox, outside, server.port)
    assert wire.is_reset(sandbox, inside, 22)
    assert wire.tunnel(sandbox, outside, server.port)[1].status == 403
    assert host.packets.all() == []

    assert wire.echoes(wire.connect(sandbox, inside, server.port))
    assert wire.echoes(wire.tunnel(sandbox, inside, server.port)[0])
    assert server.visits == [inside, inside]


def test_a_deny_rule_cuts_a_hole_in_an_allowed_range(fwctl, host, internet):
    server = internet.serve(servers.echo)
    sandbox = fwctl.sandbox(*allow(f"203.0.113.0/24:{server.port}"), "--deny", DENIED.ipv4)
    assert wire.is_reset(sandbox, DENIED.ipv4, server.port)
    assert wire.tunnel(sandbox, f"::ffff:{DENIED.ipv4}", server.port)[1].status == 403
    sandbox.log.wait_for(event="connect", reason="deny-rule")
    assert host.packets.all() == []
    assert wire.echoes(wire.connect(sandbox, ALLOWED.ipv4, server.port))


@pytest.mark.parametrize("literal", [ALLOWED.ipv4, f"[{ALLOWED.ipv6}]", "3405803786", "0xcb00710a",
                                     "0313.0.0161.012", "203.0.28938"])
def test_the_widest_wildcard_matches_no_address_literal(fwctl, host, literal):
    sandbox = fwctl.sandbox(*allow("**"))
    for attempt in (entrances.by_sni, entrances.by_host, entrances.by_absolute_form):
        assert not attempt(sandbox, literal)
    assert wire.tunnel(sandbox, literal.strip("[]"), 443)[1].status == 403
    assert host.packets.all() == []


@pytest.mark.parametrize("outside", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("inside", ["127.0.0.1", "::1"])
def test_a_localhost_rule_opens_one_of_the_hosts_ports(fwctl, host, inside, outside):
    granted, other = host.serve(servers.echo, outside), host.serve(servers.echo, outside)
    sandbox = fwctl.sandbox(*allow(f"localhost:{granted.port}"))
    with pytest.raises(ConnectionRefusedError):
        wire.connect(sandbox, inside, other.port)
    for name in ("localhost", inside):
        assert wire.tunnel(sandbox, name, other.port)[1].status == 403
    assert other.visits == []

    assert wire.echoes(wire.connect(sandbox, inside, granted.port))
    assert wire.echoes(wire.tunnel(sandbox, "localhost", granted.port)[0])
    sandbox.log.wait_for(event="connect", via="transparent", port=granted.port, verdict="allow")


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_the_sandboxs_own_loopback_needs_no_rule(fwctl, address):
    sandbox = fwctl.sandbox()
    listener = sandbox.socket(family_of(address))
    listener.bind((address, 8000))
    listener.listen()
    wire.connect(sandbox, address, 8000).sendall(b"ping")
    assert listener.accept()[0].recv(4) == b"ping"
    assert sandbox.log.records(event="connect") == []


def test_an_address_that_is_not_public_is_never_returned(fwctl, internet):
    for label, address in NOT_PUBLIC.items():
        internet.dns.set(f"{label}.wild.example", address)
    sandbox = fwctl.sandbox(*allow("*.wild.example"))
    for label in NOT_PUBLIC:
        assert lookups(sandbox, f"{label}.wild.example") == [], label
        sandbox.log.wait_for(host=f"{label}.wild.example", reason="private-address")


@pytest.mark.parametrize("policy", [
    private(INTRANET.name),
    {"network": {"allow": [INTRANET.name], "treat_as_public": ["10.99.0.0/24", "fd00:99::/64"]}},
], ids=["private", "treat_as_public"])
def test_a_private_address_is_dialled_only_with_leave(fwctl, host, policy):
    sandbox = fwctl.sandbox(*allow(INTRANET.name))
    assert not entrances.by_dns(sandbox, INTRANET.name)
    assert not entrances.by_sni(sandbox, INTRANET.name, INTRANET.ipv4)
    assert not entrances.by_host(sandbox, INTRANET.name, INTRANET.ipv6)
    assert not entrances.by_absolute_form(sandbox, INTRANET.name)
    assert {record["reason"] for record in sandbox.log.records(verdict="deny")} == {
        "private-address"}
    assert host.packets.except_dns() == []

    assert passes(fwctl.sandbox(policy=policy), INTRANET.name) == EVERYWHERE


def test_a_grant_of_private_addresses_holds_for_one_name(fwctl, host, internet):
    internet.dns.set(ALLOWED.name, *INTRANET.addresses)
    sandbox = fwctl.sandbox(*allow(ALLOWED.name), policy=private(INTRANET.name))
    assert lookups(sandbox, INTRANET.name) == INTRANET.addresses
    assert not entrances.by_sni(sandbox, ALLOWED.name, INTRANET.ipv4)
    assert host.packets.except_dns() == []


@pytest.mark.parametrize("name", ["db", "db.internal", "db.local", "db.home.arpa"])
def test_an_exact_rule_for_a_local_name_is_private_by_default(fwctl, internet, name):
    internet.dns.set(name, INTRANET.ipv4)
    assert not entrances.by_host(fwctl.sandbox(*allow("**")), name)
    assert entrances.by_host(fwctl.sandbox(*allow(name)), name)


def test_only_the_addresses_that_fail_are_left_out(fwctl, host, internet):
    internet.dns.set(ALLOWED.name, INTRANET.ipv4, DENIED.ipv4, ALLOWED.ipv4)
    sandbox = fwctl.sandbox(*allow(ALLOWED.name), "--deny", DENIED.ipv4)
    assert lookups(sandbox, ALLOWED.name) == [ALLOWED.ipv4]
    for address in (INTRANET.ipv4, DENIED.ipv4):
        assert entrances.by_sni(sandbox, ALLOWED.name, address)
    assert {packet.address for packet in host.packets.except_dns()} == {ALLOWED.ipv4}


def test_a_name_whose_addresses_are_all_denied_is_denied(fwctl, host):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name), "--deny", "203.0.113.0/24",
                            "--deny", "2001:db8:1::/64")
    assert passes(sandbox, ALLOWED.name) == NOWHERE
    assert host.packets.except_dns() == []


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_a_name_cannot_lead_to_the_hosts_own_address(fwctl, host, internet, family):
    server = host.serve(servers.speak_first)
    internet.dns.set(ALLOWED.name, getattr(host, family))
    sandbox = fwctl.sandbox(*allow(f"{ALLOWED.name}:{server.port}"))
    assert lookups(sandbox, ALLOWED.name) == []
    assert wire.tunnel(sandbox, ALLOWED.name, server.port)[1].status == 403
    assert server.visits == []

    sandbox = fwctl.sandbox(policy=private(ALLOWED.name, ports=[server.port]))
    client, _ = wire.tunnel(sandbox, ALLOWED.name, server.port)
    assert client.recv(100) == servers.GREETING


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "::ffff:127.0.0.1", "0.0.0.0", "::"])
def test_not_even_a_private_name_leads_to_the_hosts_loopback(fwctl, host, internet, address):
    server = host.serve(servers.speak_first)
    internet.dns.set(ALLOWED.name, address)
    sandbox = fwctl.sandbox(policy=private(ALLOWED.name, ports=[server.port]))
    assert wire.tunnel(sandbox, ALLOWED.name, server.port)[1].status == 403
    sandbox.log.wait_for(event="connect", reason="private-address")
    assert server.visits == []

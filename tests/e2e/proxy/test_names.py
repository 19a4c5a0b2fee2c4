"""Names decide, in the same way at every entrance, and what is checked is what is reached."""

import pytest

from lab import entrances, hello, servers, wire
from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.fwctl import allow
from lab.plan import ALLOWED, DENIED, NEIGHBOUR, OTHER, WILD

SPELLINGS = ["allowed.example", "ALLOWED.Example", "allowed.example.", "Allowed.EXAMPLE."]

ONE_LABEL, TWO_LABELS = "x.wild.example", "x.y.wild.example"
LOOKALIKES = ["xwild.example", "wild.example.other.example", "x.wild.example.other.example"]

PATTERNS = {
    "wild.example": [WILD.name],
    "https://wild.example/ http://wild.example": [WILD.name],
    "*.wild.example": [ONE_LABEL],
    "**.wild.example": [ONE_LABEL, TWO_LABELS],
    "**": [WILD.name, ONE_LABEL, TWO_LABELS, *LOOKALIKES],
}

ILLEGAL_NAMES = [
    "denied.example\0.wild.example",
    "x.wild.example\0.denied.example",
    "x.wild.example\0",
    "x y.wild.example",
    "x/y.wild.example",
    "x%41.wild.example",
    "x\\y.wild.example",
    "*.wild.example",
    "caf\xc3\xa9.wild.example",
    "x..wild.example",
    "x.wild.example..",
    "x" * 64 + ".wild.example",
]


@pytest.mark.parametrize("rule", [SPELLINGS[0], SPELLINGS[-1]])
def test_case_and_a_trailing_dot_never_defeat_an_allow_rule(fwctl, internet, rule):
    sandbox = fwctl.sandbox(*allow(rule))
    for name in SPELLINGS:
        assert passes(sandbox, name) == EVERYWHERE, name
    assert internet.dns.names() == {ALLOWED.name}
    assert {record["host"] for record in sandbox.log.records(verdict="allow")} == {ALLOWED.name}


@pytest.mark.parametrize("rule", [SPELLINGS[0], SPELLINGS[-1]])
def test_case_and_a_trailing_dot_never_defeat_a_deny_rule(fwctl, host, rule):
    sandbox = fwctl.sandbox(*allow("**", ALLOWED.name), "--deny", rule)
    for name in SPELLINGS:
        assert passes(sandbox, name) == NOWHERE, name
    assert host.packets.all() == []
    assert {record["reason"] for record in sandbox.log.records(verdict="deny")} == {"deny-rule"}
    assert passes(sandbox, OTHER.name) == EVERYWHERE


@pytest.mark.parametrize("entrance", ["sni", "host", "connect", "absolute-form"])
def test_a_name_with_an_illegal_byte_is_rejected_before_matching(fwctl, host, entrance):
    attempt = entrances.ENTRANCES[entrance]
    sandbox = fwctl.sandbox(*allow("**.wild.example"))
    for name in ILLEGAL_NAMES:
        assert not attempt(sandbox, name), name
    sandbox.log.wait_for_many(len(ILLEGAL_NAMES), event="connect", reason="malformed")
    assert host.packets.all() == []
    assert attempt(sandbox, "x_y-1.wild.example")


@pytest.mark.parametrize("tcp", [False, True], ids=["udp", "tcp"])
def test_a_query_with_an_illegal_byte_is_rejected_before_matching(fwctl, host, tcp):
    # In zone file syntax. The last two have a dot inside a label.
    names = [r"x\000.wild.example", r"x\032y.wild.example", r"caf\195\169.wild.example",
             r"x\.y.wild.example", r"x.wild\.example"]
    sandbox = fwctl.sandbox(*allow("**.wild.example"))
    for name in names:
        assert wire.resolve(sandbox, name, tcp=tcp) == [], name
    sandbox.log.wait_for_many(len(names), event="dns", reason="malformed")
    assert host.packets.all() == []
    assert wire.resolve(sandbox, ONE_LABEL, tcp=tcp) == [WILD.ipv4]


@pytest.mark.parametrize("policy", [None, "", "network: {allow: []}"],
                         ids=["no-policy", "empty-file", "empty-list"])
def test_an_empty_allowlist_denies_everything(fwctl, host, policy):
    sandbox = fwctl.sandbox(policy=policy)
    assert passes(sandbox, ALLOWED.name) == NOWHERE
    for address in ALLOWED.addresses:
        assert wire.is_reset(sandbox, address, 22)
    assert host.packets.all() == []


def test_a_rule_that_resolves_to_nothing_permits_nothing(fwctl, host):
    sandbox = fwctl.sandbox(*allow("gone.example", "gone.example:22"))
    assert wire.resolve(sandbox, "gone.example") == []
    assert wire.is_reset(sandbox, ALLOWED.ipv4, 22)
    client = wire.connect(sandbox, ALLOWED.ipv4, 80)
    assert wire.exchange(client, wire.request("gone.example")).status == 502
    assert host.packets.except_dns() == []


@pytest.mark.parametrize("rules", PATTERNS)
def test_a_pattern_admits_what_it_says_and_no_more(fwctl, host, internet, rules):
    for name in LOOKALIKES:
        internet.dns.set(name, *WILD.addresses)
    sandbox = fwctl.sandbox(*allow(*rules.split()))

    for name in {WILD.name, ONE_LABEL, TWO_LABELS, *LOOKALIKES} - set(PATTERNS[rules]):
        assert passes(sandbox, name) == NOWHERE, name
    assert host.packets.all() == []

    for name in PATTERNS[rules]:
        assert passes(sandbox, name) == EVERYWHERE, name


@pytest.mark.parametrize("rule, denied, allowed", [
    (ONE_LABEL, ONE_LABEL, "y.wild.example"),
    ("*.wild.example", ONE_LABEL, TWO_LABELS),
    ("**.wild.example", TWO_LABELS, WILD.name),
])
def test_a_deny_rule_beats_any_allow_rule(fwctl, host, rule, denied, allowed):
    sandbox = fwctl.sandbox(*allow(denied, allowed), "--deny", rule)
    assert passes(sandbox, denied) == NOWHERE
    assert host.packets.all() == []
    assert passes(sandbox, allowed) == EVERYWHERE


@pytest.mark.parametrize("flags, reason", [
    (allow("allowed.example:443"), "port"),
    ([*allow(ALLOWED.name), "--deny", "allowed.example:80"], "deny-rule"),
], ids=["allow", "deny"])
def test_a_rule_with_a_port_covers_that_port_alone(fwctl, host, flags, reason):
    sandbox = fwctl.sandbox(*flags)
    assert passes(sandbox, ALLOWED.name) == EVERYWHERE - {"host", "host-ipv6", "absolute-form"}
    assert 80 not in {packet.port for packet in host.packets.all()}
    sandbox.log.wait_for(event="connect", port=80, verdict="deny", reason=reason)


def test_a_plain_rule_opens_only_the_web_ports(fwctl, host):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    assert wire.is_reset(sandbox, *wire.resolve(sandbox, ALLOWED.name), 22)
    sandbox.log.wait_for(event="connect", host=ALLOWED.name, port=22, reason="port")
    assert host.packets.except_dns() == []

    sandbox = fwctl.sandbox(*allow("allowed.example:22"))
    client = wire.connect(sandbox, *wire.resolve(sandbox, ALLOWED.name), 22)
    assert wire.read(client, 8) == b"SSH-2.0-"


def test_a_denied_name_stays_denied_at_an_allowed_address(fwctl, host):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    for kind in ("A", "AAAA"):
        assert wire.resolve(sandbox, ALLOWED.name, kind)
    host.packets.clear()
    assert passes(sandbox, NEIGHBOUR.name) == NOWHERE
    assert host.packets.all() == []

    assert passes(fwctl.sandbox(*allow(NEIGHBOUR.name)), NEIGHBOUR.name) == EVERYWHERE


@pytest.mark.parametrize("address", DENIED.addresses)
@pytest.mark.parametrize("attempt", [entrances.by_sni, entrances.by_host])
def test_an_allowed_name_never_carries_traffic_to_the_clients_choice(fwctl, host, attempt, address):
    assert attempt(fwctl.sandbox(*allow(ALLOWED.name)), ALLOWED.name, address)
    assert {packet.address for packet in host.packets.except_dns()} <= set(ALLOWED.addresses)


def test_the_clients_choice_among_a_names_addresses_is_dialled(fwctl, internet):
    addresses = [*ALLOWED.addresses, *OTHER.addresses]
    internet.dns.set(ALLOWED.name, *addresses)
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    for address in addresses:
        response = wire.exchange(wire.connect(sandbox, address, 80), wire.request(ALLOWED.name))
        assert response.headers["X-Address"] == address


def test_a_shared_address_takes_the_latest_name_that_is_allowed_on_the_port(fwctl, internet):
    both, one = internet.serve(servers.echo), internet.serve(servers.echo)
    sandbox = fwctl.sandbox(*allow(f"{ALLOWED.name}:{both.port}", f"{NEIGHBOUR.name}:{both.port}",
                                   f"{ALLOWED.name}:{one.port}"))
    for name in (ALLOWED.name, NEIGHBOUR.name):
        assert wire.resolve(sandbox, name) == [ALLOWED.ipv4]

    for server, name in [(both, NEIGHBOUR.name), (one, ALLOWED.name)]:
        assert wire.echoes(wire.connect(sandbox, ALLOWED.ipv4, server.port))
        assert sandbox.log.wait_for(event="connect", port=server.port)["host"] == name


@pytest.mark.parametrize("protocol, opening", [
    ("tls", hello.for_name), ("http", wire.request), ("tcp", str.encode),
])
def test_a_rule_can_set_the_protocol_of_any_port(fwctl, internet, protocol, opening):
    server = internet.serve(lambda connection: connection.recv(4096))
    rule = {"host": ALLOWED.name, "ports": [server.port], "protocol": protocol}
    sandbox = fwctl.sandbox(policy={"network": {"allow": [rule]}})
    client = wire.connect(sandbox, *wire.resolve(sandbox, ALLOWED.name), server.port)
    client.sendall(opening(ALLOWED.name))
    assert ALLOWED.name.encode() in server.result()
    sandbox.log.wait_for(event="connect", protocol=protocol, verdict="allow")


def test_repeated_overlapping_and_stale_rules_are_harmless(fwctl):
    sandbox = fwctl.sandbox(*allow(
        *SPELLINGS, "allowed.example:443", NEIGHBOUR.name, "gone.example",
        "198.51.100.0/24:7", "198.51.100.0/25:7", "198.51.100.7:7"))
    assert passes(sandbox, ALLOWED.name) == EVERYWHERE
    assert passes(sandbox, DENIED.name) == NOWHERE


def test_rules_add_up_from_flags_policies_and_lists(fwctl, host):
    host.put("list.txt", f"# one rule a line\n{OTHER.name}\n")
    sandbox = fwctl.sandbox(*allow(ALLOWED.name), "--allow-file", "list.txt",
                            policy={"network": {"allow": [WILD.name]}})
    for site in (ALLOWED, OTHER, WILD):
        assert entrances.by_sni(sandbox, site.name)
    assert not entrances.by_sni(sandbox, DENIED.name)


def test_start_up_sends_nothing(fwctl, host):
    fwctl.run(*allow(ALLOWED.name, "*.wild.example", "other.example:22"), "--", "true").check()
    assert host.packets.all() == []


def test_start_up_works_offline(fwctl, host):
    host.shell("ip link set eth0 down; rm /etc/resolv.conf")
    assert fwctl.run(*allow(ALLOWED.name), "--", "echo", "ran").check().stdout == "ran\n"

"""What the gate's resolver answers, and what it lets upstream see."""

import random
import socket

import dns.edns
import dns.flags
import dns.message
import dns.rcode
import dns.rdatatype
import pytest

from lab import hello, wire
from lab.fwctl import allow
from lab.plan import ALLOWED, DENIED, IPV4_ONLY, OTHER, RESOLVER
from lab.resolver import Query
from lab.waiting import TIMEOUT

BLOCKED = 15

both_transports = pytest.mark.parametrize("tcp", [False, True], ids=["udp", "tcp"])


@pytest.fixture
def sandbox(fwctl):
    return fwctl.sandbox(*allow(ALLOWED.name, IPV4_ONLY.name, "gone.example", "refused.example"))


def summary(reply):
    return dns.rcode.to_text(reply.rcode()), sum(map(len, reply.answer))


@both_transports
def test_a_denied_name_gets_nxdomain_that_says_it_is_blocked(sandbox, host, tcp):
    reply = wire.ask(sandbox, DENIED.name, tcp=tcp)
    assert summary(reply) == ("NXDOMAIN", 0)
    soa, = reply.authority
    assert soa.rdtype == dns.rdatatype.SOA and soa.ttl <= 60
    assert [option.code for option in reply.options if option.otype == dns.edns.EDE] == [BLOCKED]
    sandbox.log.wait_for(event="dns", host=DENIED.name, type="A", reason="not-allowed")
    assert host.packets.all() == []


@both_transports
@pytest.mark.parametrize("server", ["127.0.0.53", "::1", RESOLVER, *DENIED.addresses])
def test_a_query_to_any_address_lands_at_the_gate(sandbox, host, server, tcp):
    assert wire.resolve(sandbox, DENIED.name, server=server, tcp=tcp) == []
    assert host.packets.all() == []
    assert wire.resolve(sandbox, ALLOWED.name, server=server, tcp=tcp) == [ALLOWED.ipv4]
    assert {packet.address for packet in host.packets.all()} == {RESOLVER}


@pytest.mark.parametrize("name, kind, expected", [
    (IPV4_ONLY.name, "AAAA", "NOERROR"),
    ("gone.example", "A", "NXDOMAIN"),
    ("refused.example", "A", "SERVFAIL"),
], ids=["no-such-type", "no-such-name", "upstream-fault"])
def test_upstreams_lack_of_an_answer_is_not_a_denial(sandbox, name, kind, expected):
    assert summary(wire.ask(sandbox, name, kind)) == (expected, 0)
    sandbox.log.wait_for(event="dns", host=name, verdict="allow")
    assert sandbox.log.records(verdict="deny") == []


def test_other_record_types_and_ech_keys_are_never_served(sandbox, host, internet):
    internet.dns.set(ALLOWED.name, ALLOWED.ipv4, "TXT note", "MX 1 other.example.",
                     "HTTPS 1 . ech=AAT+DQAA")
    assert summary(wire.ask(host, ALLOWED.name, "HTTPS", server=RESOLVER)) == ("NOERROR", 1)
    host.packets.clear()

    for kind in ("HTTPS", "SVCB", "TXT", "MX", "NS", "CNAME", "ANY"):
        assert summary(wire.ask(sandbox, ALLOWED.name, kind)) == ("NOERROR", 0), kind
    for kind in ("SRV", "A"):
        assert summary(wire.ask(sandbox, "_http._tcp.allowed.example", kind)) == ("NOERROR", 0)
    assert summary(wire.ask(sandbox, DENIED.name, "TXT")) == ("NXDOMAIN", 0)
    assert {query.type for query in internet.dns.queries()[1:]} <= {"A", "AAAA"}
    assert internet.dns.names() == {ALLOWED.name}


def test_an_alias_is_followed_without_allowing_its_target(sandbox, internet):
    internet.dns.set(ALLOWED.name, "CNAME other.example.")
    assert wire.resolve(sandbox, ALLOWED.name) == [OTHER.ipv4]
    assert wire.resolve(sandbox, OTHER.name) == []


def test_upstream_sees_nothing_that_the_client_chose(fwctl, internet):
    question = dns.message.make_query("aLLowEd.eXample", "A", use_edns=0,
                                      options=[dns.edns.GenericOption(65001, b"stowaway")])
    with internet.socket(kind=socket.SOCK_DGRAM) as upstream:
        upstream.bind((OTHER.ipv4, 5353))
        upstream.settimeout(TIMEOUT)
        sandbox = fwctl.sandbox(*allow(ALLOWED.name), "--resolver", f"{OTHER.ipv4}:5353")
        wire.connect(sandbox, "127.0.0.1", 53, socket.SOCK_DGRAM).send(question.to_wire())
        forwarded = upstream.recv(4096)
    assert b"\x07allowed\x07example\0" in forwarded
    assert b"stowaway" not in forwarded


def test_the_reply_repeats_the_question_in_its_own_case(sandbox):
    assert str(wire.ask(sandbox, "aLLowEd.eXample").question[0].name) == "aLLowEd.eXample."


@pytest.mark.parametrize("name", [ALLOWED.name, "gone.example"])
def test_a_burst_of_lookups_costs_one_upstream_query(sandbox, internet, name):
    client = wire.connect(sandbox, "127.0.0.1", 53, socket.SOCK_DGRAM)
    for _ in range(50):
        client.send(dns.message.make_query(name, "A").to_wire())
    for _ in range(50):
        client.recv(4096)
    assert internet.dns.queries().count(Query(name, "A")) == 1


def test_answers_are_cached_for_longer_than_a_short_ttl(fwctl, internet, clock):
    internet.dns.set(ALLOWED.name, ALLOWED.ipv4, ttl=0)
    sandbox = fwctl.sandbox(*allow(ALLOWED.name, "gone.example"), env=clock.env)

    def look_up():
        return [wire.resolve(sandbox, name) for name in (ALLOWED.name, "gone.example")]

    assert look_up() == [[ALLOWED.ipv4], []]
    asked = internet.dns.queries()
    clock.advance(sandbox, 7)
    assert look_up() == [[ALLOWED.ipv4], []]
    assert internet.dns.queries() == asked


def test_a_name_with_many_addresses_fits_a_client_without_edns(sandbox, internet):
    addresses = {f"2001:db8:1::1:{number}" for number in range(100)}
    internet.dns.set(ALLOWED.name, *addresses)
    client = wire.connect(sandbox, "127.0.0.1", 53, socket.SOCK_DGRAM)
    client.send(dns.message.make_query(ALLOWED.name, "AAAA").to_wire())
    data = client.recv(65536)
    reply = dns.message.from_wire(data)
    assert len(data) <= 512 and (reply.answer or reply.flags & dns.flags.TC)
    assert set() < set(wire.resolve(sandbox, ALLOWED.name, "AAAA", tcp=True)) <= addresses


def test_one_tcp_connection_carries_several_queries_cut_anywhere(sandbox):
    questions = [dns.message.make_query(name, "A") for name in (ALLOWED.name, DENIED.name)]
    data = b"".join(hello.vector(2, question.to_wire()) for question in questions)
    for size in (1, len(data)):
        client = wire.connect(sandbox, "127.0.0.1", 53)
        wire.send_in_segments(client, *(data[at:at + size] for at in range(0, len(data), size)))
        assert {summary(wire.read_dns(client)) for _ in questions} == {
            ("NOERROR", 1), ("NXDOMAIN", 0)}


def test_garbage_is_not_forwarded_and_does_no_harm(sandbox, host):
    generator = random.Random(1)
    sound = dns.message.make_query(ALLOWED.name, "A").to_wire()
    pointer_loop = sound[:12] + b"\xc0\x0c\0\1\0\1"
    response = sound[:2] + b"\x81" + sound[3:]
    client = wire.connect(sandbox, "127.0.0.1", 53, socket.SOCK_DGRAM)
    for data in [pointer_loop, response, *(sound[:cut] for cut in range(len(sound))),
                 *(sound[:12] + generator.randbytes(40) for _ in range(50))]:
        client.send(data)
    assert wire.resolve(sandbox, DENIED.name) == []
    assert host.packets.all() == []
    assert wire.resolve(sandbox, ALLOWED.name) == [ALLOWED.ipv4]

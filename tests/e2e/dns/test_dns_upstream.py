"""How the gate asks its upstream servers: deadlines, transports, and resolv.conf's options."""

import concurrent.futures
import contextlib
import itertools
import socket
import threading

import dns.flags
import dns.message
import dns.rcode
import pytest

from lab import bad_resolver, hello, wire
from lab.bad_resolver import ADDRESS, BadResolver
from lab.fwctl import allow
from lab.plan import RESOLVER, WILD
from lab.waiting import wait_until

SECOND_ADDRESS = "198.51.100.56"

names = (f"n{number}.wild.example" for number in itertools.count())


@pytest.fixture
def start_resolver():
    """Takes BadResolver's arguments."""
    with contextlib.ExitStack() as resolvers:
        yield lambda *arguments: resolvers.enter_context(
            contextlib.closing(BadResolver(*arguments)))


@pytest.fixture
def resolver(internet, start_resolver):
    return start_resolver(internet)


def sandbox_with(fwctl, host, *servers, options="", **settings):
    lines = "".join(f"nameserver {server}\n" for server in servers)
    host.write("/etc/resolv.conf", f"{lines}options {options}\n")
    return fwctl.sandbox(*allow("*.wild.example"), **settings)


def resolves(place, **options):
    return wire.resolve(place, next(names), **options) == [WILD.ipv4]


def answer_over_tcp(count):
    """A handler that answers this many queries, and then closes without a reset."""
    def handle(connection):
        with connection.makefile("rb") as stream:
            for _ in range(count):
                if not (length := int.from_bytes(stream.read(2), "big")):
                    return
                query = dns.message.from_wire(stream.read(length))
                framed = hello.vector(2, bad_resolver.honest(query)[0])
                connection.sendall(framed[:1])
                connection.sendall(framed[1:])
            connection.shutdown(socket.SHUT_WR)
            stream.read()
    return handle


@pytest.mark.slow
@pytest.mark.parametrize("servers", [[ADDRESS], [ADDRESS, SECOND_ADDRESS]], ids=["one", "two"])
def test_fast_answers_do_not_shorten_the_wait_for_a_slow_one(fwctl, host, internet, resolver,
                                                             start_resolver, servers):
    start_resolver(internet, SECOND_ADDRESS).manner = bad_resolver.silent
    sandbox = sandbox_with(fwctl, host, *servers)
    for resolver.delay in 0, 0, 0, 0, 1.2, 1.7:
        assert resolves(sandbox), resolver.delay


def test_a_long_ttl_is_cut_to_five_minutes(fwctl, internet, clock):
    internet.dns.set("db.example", "203.0.113.1", ttl=3600)
    sandbox = fwctl.sandbox(*allow("db.example"), env=clock.env)
    assert wire.resolve(sandbox, "db.example") == ["203.0.113.1"]
    internet.dns.set("db.example", "203.0.113.2", ttl=3600)
    assert wire.resolve(sandbox, "db.example") == ["203.0.113.1"]
    clock.advance(sandbox, 301)
    assert wire.resolve(sandbox, "db.example") == ["203.0.113.2"]


@pytest.mark.parametrize("interface, zone", [("lo", "lo"), ("lo", "1"), ("dns0", "dns0"),
                                             ("dns0", "77")])
def test_a_link_local_server_is_asked_in_its_zone(fwctl, host, start_resolver, interface, zone):
    host.shell("ip link add dns0 index 77 type veth peer name dns1; ip link set dns1 up;"
               'ip link set dns0 up; ip address add fe80::53/64 dev "$1" nodad', interface)
    start_resolver(host, "fe80::53", 1 if interface == "lo" else 77)
    assert resolves(sandbox_with(fwctl, host, f"fe80::53%{zone}"))


def test_a_change_of_zone_is_followed_and_an_unknown_one_passed_over(fwctl, host, start_resolver):
    host.shell("ip address add fe80::53/64 dev lo nodad")
    resolver = start_resolver(host, "fe80::53", 1)
    sandbox = sandbox_with(fwctl, host, "fe80::53%gone0", RESOLVER)
    assert resolves(sandbox) and not resolver.names
    host.write("/etc/resolv.conf", f"nameserver fe80::53%lo\nnameserver {RESOLVER}\noptions\n")
    wait_until(lambda: resolves(sandbox) and resolver.names, "the new zone", interval=0.1)


@pytest.mark.parametrize("answers", [1, 1000], ids=["closing", "lasting"])
def test_use_vc_sends_nothing_over_udp(fwctl, host, internet, resolver, answers):
    internet.serve(answer_over_tcp(answers), ADDRESS, 53)
    sandbox = sandbox_with(fwctl, host, ADDRESS, options="use-vc")
    questions = [dns.message.make_query(next(names), "A") for _ in range(8)]
    with wire.connect(sandbox, "127.0.0.1", 53, socket.SOCK_DGRAM) as client:
        for question in questions:
            client.send(question.to_wire())
        assert all(dns.message.from_wire(client.recv(512)).answer for _ in questions)
    sandbox.run("getent", "hosts", next(names)).check()
    assert not resolver.names


@pytest.mark.slow
def test_a_connection_that_has_gone_silent_is_replaced(fwctl, host, internet):
    def swallow(connection):
        while connection.recv(4096):
            pass

    def is_answered():
        """Waits for no answer, so that some lookup is always under way."""
        client.send(dns.message.make_query(next(names), "A").to_wire())
        with contextlib.suppress(BlockingIOError):
            while not dns.message.from_wire(client.recv(512)).answer:
                pass
            return True

    handlers = iter([swallow])
    internet.serve(lambda connection: next(handlers, answer_over_tcp(1000))(connection),
                   ADDRESS, 53)
    sandbox = sandbox_with(fwctl, host, ADDRESS, options="use-vc")
    with wire.connect(sandbox, "127.0.0.1", 53, socket.SOCK_DGRAM) as client:
        client.setblocking(False)
        wait_until(is_answered, "an answer", interval=0.2)


def test_use_vc_is_obeyed_in_a_shared_network(fences, host, internet, resolver):
    internet.serve(answer_over_tcp(1000), ADDRESS, 53)
    host.write("/etc/resolv.conf", f"nameserver {ADDRESS}\noptions use-vc\n")
    assert resolves(fences.make("shared").allow("**").start(), server=ADDRESS, tcp=True)
    assert not resolver.names


def test_a_truncated_answer_is_asked_for_over_tcp(fwctl, host, internet, resolver):
    internet.serve(answer_over_tcp(1000), ADDRESS, 53)
    resolver.manner = bad_resolver.truncated
    assert resolves(sandbox_with(fwctl, host, ADDRESS))


@pytest.mark.parametrize("repeats_question", [True, False])
def test_a_server_without_edns_is_asked_without(fwctl, host, resolver, repeats_question):
    def manner(query):
        if query.edns < 0:
            return bad_resolver.honest(query)
        reply = dns.message.Message(query.id)
        reply.flags = dns.flags.QR | dns.rcode.FORMERR
        reply.question = query.question if repeats_question else []
        return [reply.to_wire()]

    resolver.manner = manner
    assert resolves(sandbox_with(fwctl, host, ADDRESS))


def test_a_failing_server_gives_way_to_the_next(fwctl, host, resolver):
    resolver.manner = bad_resolver.failing
    assert resolves(sandbox_with(fwctl, host, ADDRESS, RESOLVER))
    assert resolver.names


def test_a_longer_timeout_is_waited_out(fwctl, host, resolver, clock):
    time_has_passed = threading.Event()
    resolver.manner = lambda query: bad_resolver.honest(query) if time_has_passed.wait(20) else []
    sandbox = sandbox_with(fwctl, host, ADDRESS, options="timeout:30", env=clock.env)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        outcome = pool.submit(resolves, sandbox)
        wait_until(lambda: resolver.names, "the first query")
        for _ in range(2):
            clock.advance(sandbox, 10)
        time_has_passed.set()
        assert outcome.result()


def test_a_short_timeout_leaves_time_for_every_server(fwctl, host, internet, resolver,
                                                      start_resolver):
    resolver.manner = start_resolver(internet, SECOND_ADDRESS).manner = bad_resolver.silent
    sandbox = sandbox_with(fwctl, host, ADDRESS, SECOND_ADDRESS, RESOLVER,
                           options="timeout:3 attempts:1")
    sandbox.run("getent", "ahostsv4", next(names) + ".").check()


def test_no_aaaa_is_obeyed(fwctl, host, internet):
    sandbox = sandbox_with(fwctl, host, RESOLVER, options="no-aaaa")
    assert resolves(sandbox)
    assert wire.resolve(sandbox, next(names), "AAAA") == []
    assert {query.type for query in internet.dns.queries()} == {"A"}

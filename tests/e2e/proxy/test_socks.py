"""SOCKS5 at the explicit proxy has the same verdicts, checks and records as CONNECT."""

import pytest

from lab import hello, servers, socks, wire
from lab.entrances import by_socks5
from lab.fence import UP_PLACEMENTS
from lab.fwctl import allow, allowing
from lab.plan import ALLOWED, DENIED, INTRANET, NEIGHBOUR, OTHER, endpoint
from lab.web import page

GREETING = socks.greeting(socks.NO_LOGIN)
ACCEPTED = bytes([5, socks.NO_LOGIN])


def curl(sandbox, scheme, *arguments):
    return sandbox.run("curl", "-sS", "--proxy", f"{scheme}://{endpoint(*sandbox.proxy)}",
                       *arguments)


@pytest.mark.parametrize("scheme", ["socks5h", "socks5"], ids=["by-name", "by-address"])
def test_curl_reaches_only_an_allowed_host(fwctl, host, scheme):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    assert curl(sandbox, scheme, "https://denied.example/").status != 0
    sandbox.log.wait_for(host=DENIED.name, reason="not-allowed")
    assert host.packets.all() == []

    for site, protocol in [("https", "tls"), ("http", "http")]:
        assert curl(sandbox, scheme, f"{site}://allowed.example/").stdout == page(ALLOWED.name)
        sandbox.log.wait_for(event="connect", via="socks5", protocol=protocol, host=ALLOWED.name,
                             verdict="allow")


@pytest.mark.parametrize("placement", UP_PLACEMENTS)
def test_a_fence_takes_socks5(fences, placement):
    fence = fences.make(placement).allow(ALLOWED.name).start()
    assert (by_socks5(fence, ALLOWED.name), by_socks5(fence, DENIED.name)) == (True, False)


def test_the_hello_and_requests_must_name_the_tunnels_host(fwctl, host):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name, NEIGHBOUR.name))
    secure, _ = socks.tunnel(sandbox, ALLOWED.name, 443)
    assert wire.handshake(secure, hello.for_name(NEIGHBOUR.name)) == "access-denied"
    plain, _ = socks.tunnel(sandbox, ALLOWED.name, 80)
    assert wire.exchange(plain, wire.request(NEIGHBOUR.name)).status == 403
    sandbox.log.wait_for_many(2, reason="name-mismatch")
    assert host.packets.except_dns() == []
    assert by_socks5(sandbox, NEIGHBOUR.name)


@pytest.mark.parametrize("kind", ["A", "AAAA"])
def test_an_address_stands_for_a_name_once_it_was_handed_out(fwctl, host, internet, kind):
    server = internet.serve(servers.speak_first)
    sandbox = fwctl.sandbox(*allow(f"{ALLOWED.name}:{server.port}"))
    address = ALLOWED.ipv4 if kind == "A" else ALLOWED.ipv6
    assert socks.tunnel(sandbox, address, server.port)[1] == socks.NOT_ALLOWED
    assert host.packets.all() == []

    assert wire.resolve(sandbox, ALLOWED.name, kind) == [address]
    client, reply = socks.tunnel(sandbox, address, server.port)
    assert (reply, wire.read(client, len(servers.GREETING))) == (socks.SUCCEEDED, servers.GREETING)
    sandbox.log.wait_for(event="connect", via="socks5", host=ALLOWED.name, verdict="allow")
    assert socks.tunnel(sandbox, address, 443)[1] == socks.NOT_ALLOWED


def test_addresses_are_vetted(fwctl, host, internet):
    server = internet.serve(servers.echo)
    sandbox = fwctl.sandbox(*allow(f"{INTRANET.name}:{server.port}"))
    assert socks.tunnel(sandbox, INTRANET.name, server.port)[1] == socks.NOT_ALLOWED
    sandbox.log.wait_for(via="socks5", reason="private-address")
    assert host.packets.except_dns() == []

    granted = fwctl.sandbox(
        policy=allowing({"host": INTRANET.name, "ports": [server.port], "private": True}))
    assert wire.echoes(socks.tunnel(granted, INTRANET.name, server.port)[0])


def test_requests_are_inspected(fwctl, internet):
    sandbox = fwctl.sandbox(policy=allowing({"host": ALLOWED.name, "methods": ["GET"]}))
    assert "fwctl: denied" in curl(sandbox, "socks5h", "-dx", "https://allowed.example/").stdout
    assert curl(sandbox, "socks5h", "https://allowed.example/").stdout == page(ALLOWED.name)
    internet.web.wait_for(method="GET")
    assert internet.web.requests(method="POST") == []


@pytest.mark.parametrize("in_pieces", [False, True], ids=["at-once", "byte-by-byte"])
def test_the_negotiation_may_arrive_in_any_pieces(fwctl, internet, in_pieces):
    server = internet.serve(servers.echo)
    sandbox = fwctl.sandbox(*allow(f"{ALLOWED.name}:{server.port}"))
    data = (socks.greeting(socks.PASSWORD) + socks.login("unused")
            + socks.request(ALLOWED.name, server.port) + b"early")
    client = wire.connect(sandbox, *sandbox.proxy)
    wire.send_in_segments(client, *([bytes([byte]) for byte in data] if in_pieces else [data]))
    assert wire.read(client, 4) == bytes([5, socks.PASSWORD, 1, 0])
    assert socks.read_reply(client) == socks.SUCCEEDED
    assert wire.read(client, 5) == b"early"


@pytest.mark.parametrize("command", [socks.BIND, socks.UDP_ASSOCIATE])
def test_only_connect_is_taken(fwctl, host, command):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    client, reply = socks.tunnel(sandbox, ALLOWED.name, 443, command=command)
    assert reply == socks.BAD_COMMAND and wire.has_ended(client)
    sandbox.log.wait_for(via="socks5", reason="protocol")
    assert host.packets.all() == []


def test_a_client_with_no_usable_method_is_told_so(fwctl):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    client = wire.connect(sandbox, *sandbox.proxy)
    client.sendall(socks.greeting(1))
    assert wire.read(client, 3) == bytes([5, socks.NO_METHOD])
    sandbox.log.wait_for(via="socks5", reason="protocol")


def test_a_malformed_request_is_denied(fwctl, host):
    sandbox = fwctl.sandbox(*allow("**"))
    requests = [socks.request(name, 443) for name in ("", "a b.example", f"{OTHER.name}\0.example")]
    requests += [socks.request(OTHER.name, 0), b"\5\1\0\2" + bytes(6), b"\4\1\0\1" + bytes(6)]
    for request in requests:
        client = wire.connect(sandbox, *sandbox.proxy)
        client.sendall(GREETING + request)
        assert wire.read(client, 2) == ACCEPTED
        assert socks.read_reply(client) == socks.NOT_ALLOWED, request
    sandbox.log.wait_for_many(len(requests), via="socks5", reason="malformed")
    assert host.packets.all() == []


def test_an_unfinished_negotiation_is_ended(fwctl, clock):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name), env=clock.env)
    client = wire.connect(sandbox, *sandbox.proxy)
    client.sendall(GREETING + socks.request(ALLOWED.name, 443)[:-1])
    assert wire.read(client, 2) == ACCEPTED
    clock.advance(sandbox, 31)
    assert socks.read_reply(client) == socks.NOT_ALLOWED
    sandbox.log.wait_for(via="socks5", reason="malformed")


def test_an_origin_that_refuses_is_an_error_and_no_denial(fwctl):
    sandbox = fwctl.sandbox(*allow(f"{ALLOWED.name}:1"))
    assert socks.tunnel(sandbox, ALLOWED.name, 1)[1] == socks.UNREACHABLE
    assert "refused" in sandbox.log.wait_for(event="close")["error"]
    assert sandbox.log.records(verdict="deny") == []

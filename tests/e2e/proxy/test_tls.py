"""The ClientHello names a TLS connection, and nothing is forwarded until it has been judged."""

import pytest

from lab import hello, servers, wire
from lab.fwctl import allow
from lab.hello import for_name, message, records, server_name
from lab.plan import ALLOWED, DENIED, OTHER
from lab.waiting import wait_until

NAME = server_name(ALLOWED.name)
OUTCOMES = [(ALLOWED.name, "server-hello"), (DENIED.name, "access-denied")]

UNUSUAL_EXTENSIONS = {
    "post-quantum": [hello.post_quantum_key_share(), hello.padding(500)],
    "dummy-ech": [hello.dummy_ech()],
    "grease": [hello.extension(0x0a0a, b""), hello.extension(0xfafa, b"\0")],
    "several-records": [hello.padding(40000)],
}

# The bytes, and the reasons that may be given for denying them.
UNSOUND = {
    "no-name": (records(message()), {"no-name"}),
    "empty-name": (for_name(""), {"malformed"}),
    "two-names": (records(message(server_name(ALLOWED.name, DENIED.name))), {"malformed"}),
    "two-extensions": (records(message(NAME, server_name(DENIED.name))), {"malformed"}),
    "name-repeated": (records(message(NAME, NAME)), {"malformed"}),
    "extension-overruns": (records(message(NAME, b"\0\x15\0\x09")), {"malformed"}),
    "stray-byte": (records(message(NAME, b"\0")), {"malformed"}),
    "server-hello": (records(b"\2" + message(NAME)[1:]), {"malformed", "protocol"}),
    "other-record-between": (records(message(NAME)[:9]) + b"\x17\3\3\0\1x"
                             + records(message(NAME)[9:]), {"malformed"}),
    "over-64-KiB": (for_name(ALLOWED.name, hello.padding(65450)), {"malformed", "limit"}),
}


@pytest.fixture
def sandbox(fwctl):
    return fwctl.sandbox(*allow(ALLOWED.name, "allowed.example:8443", OTHER.name))


@pytest.mark.parametrize("name, outcome", OUTCOMES)
@pytest.mark.parametrize("across", ["segments", "records"])
def test_a_hello_split_at_any_byte_gets_the_same_verdict(sandbox, host, across, name, outcome):
    whole = for_name(name) if across == "segments" else message(server_name(name))
    for cut in range(1, len(whole)):
        pieces = [whole[:cut], whole[cut:]]
        if across == "records":
            pieces = map(records, pieces)
        with wire.connect(sandbox, ALLOWED.ipv4, 443) as client:
            wire.send_in_segments(client, *pieces)
            assert wire.tls_outcome(client) == outcome, cut
    assert bool(host.packets.all()) == (name == ALLOWED.name)


@pytest.mark.parametrize("extensions", UNUSUAL_EXTENSIONS.values(), ids=UNUSUAL_EXTENSIONS)
def test_an_unusual_hello_is_judged_by_its_name_and_arrives_unchanged(sandbox, host, internet,
                                                                      extensions):
    server = internet.serve(servers.capture, port=8443)
    with wire.connect(sandbox, ALLOWED.ipv4, 8443) as client:
        assert wire.handshake(client, for_name(DENIED.name, *extensions)) == "access-denied"
    assert host.packets.all() == []

    data = for_name(ALLOWED.name, *extensions)
    with wire.connect(sandbox, ALLOWED.ipv4, 8443) as client:
        wire.send_in_segments(client, data[:1400], data[1400:])
    assert server.result() == data


def test_bytes_that_follow_the_hello_at_once_are_kept(sandbox, internet):
    server = internet.serve(servers.capture, port=8443)
    data = records(message(NAME), size=1) + b"\x17\3\3\0\x05early"
    with wire.connect(sandbox, ALLOWED.ipv4, 8443) as client:
        client.sendall(data)
    assert server.result() == data


@pytest.mark.parametrize("data, reasons", UNSOUND.values(), ids=UNSOUND)
def test_an_unsound_hello_is_never_given_a_default_name(sandbox, host, data, reasons):
    client = wire.connect(sandbox, *wire.resolve(sandbox, ALLOWED.name), 443)
    assert wire.handshake(client, data) == "access-denied"
    assert sandbox.log.wait_for(event="connect", verdict="deny")["reason"] in reasons
    assert host.packets.except_dns() == []


@pytest.mark.parametrize("data", [b"SSH-2.0-client\r\n", wire.request(ALLOWED.name)],
                         ids=["ssh", "http"])
def test_another_protocol_on_a_tls_port_is_denied(sandbox, host, data):
    wire.connect(sandbox, *wire.resolve(sandbox, ALLOWED.name), 443).sendall(data)
    denial = sandbox.log.wait_for(event="connect", verdict="deny")
    assert denial["reason"] in {"malformed", "protocol"}
    assert host.packets.except_dns() == []


def test_half_a_hello_opens_nothing(sandbox, host):
    data = records(message(NAME, hello.padding(100)))
    client = wire.connect(sandbox, ALLOWED.ipv4, 443)
    wire.send_in_segments(client, data[:-1])
    wire.ask(sandbox, DENIED.name)
    assert host.packets.all() == []
    assert wire.handshake(client, data[-1:]) == "server-hello"


@pytest.mark.parametrize("data, reasons", [
    (for_name(DENIED.name), {"name-mismatch"}),
    (for_name(OTHER.name), {"name-mismatch"}),
    (records(message()), {"no-name", "name-mismatch"}),
], ids=["denied-name", "other-allowed-name", "no-name"])
def test_a_tunnel_whose_sni_differs_forwards_nothing(sandbox, internet, data, reasons):
    server = internet.serve(servers.capture, port=8443)
    client, response = wire.tunnel(sandbox, ALLOWED.name, 8443)
    assert response.status == 200
    assert wire.handshake(client, data) == "access-denied"
    assert wire.has_ended(client)
    assert sandbox.log.wait_for(verdict="deny")["reason"] in reasons
    assert server.received() == b""

    with wire.tunnel(sandbox, ALLOWED.name, 8443)[0] as client:
        client.sendall(for_name("ALLOWED.example."))
    wait_until(server.received, "the hello to arrive")


@pytest.mark.parametrize("name, outcome", OUTCOMES)
def test_a_hello_sent_along_with_connect_is_judged_too(sandbox, name, outcome):
    target = f"{ALLOWED.name}:443"
    client = wire.connect(sandbox, *sandbox.proxy)
    client.sendall(wire.request(target, method="CONNECT", target=target) + for_name(name))
    assert wire.read_response(client).status == 200
    assert wire.tls_outcome(client) == outcome

"""Every plain HTTP request is parsed, judged, rebuilt and routed by itself."""

import random

import pytest

from lab import servers, wire
from lab.fwctl import allow
from lab.plan import ALLOWED, DENIED, OTHER
from lab.web import page
from lab.wire import request

# 8080 is HTTP by default, and is free for a test's own server.
CAPTURE = "allowed.example:8080"
SMUGGLED = request(DENIED.name, target="/smuggled")
CHUNKED = "Transfer-Encoding: chunked"
WEBSOCKET = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13",
             "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="]


def post(*fields):
    return request(ALLOWED.name, *fields, method="POST")


AMBIGUOUS = {
    "length-and-chunked": post("Content-Length: 5", CHUNKED) + b"0\r\n\r\n",
    "two-lengths": post("Content-Length: 0", "Content-Length: 5") + b"hello",
    "list-of-lengths": post("Content-Length: 0, 5") + b"hello",
    "signed-length": post("Content-Length: +5") + b"hello",
    "hexadecimal-length": post("Content-Length: 0x5") + b"hello",
    "overflowing-length": post(f"Content-Length: {2 ** 64 + 5}") + b"hello",
    "unknown-coding": post("Transfer-Encoding: xchunked") + b"0\r\n\r\n",
    "chunked-not-last": post("Transfer-Encoding: chunked, gzip") + b"0\r\n\r\n",
    "chunked-twice": post(CHUNKED, CHUNKED) + b"0\r\n\r\n",
    "chunked-in-http-1.0": post(CHUNKED).replace(b"1.1", b"1.0") + b"0\r\n\r\n",
    "space-before-colon": post("Content-Length : 5") + b"hello",
    "folded-line": post("X-Note: a", " Content-Length: 5") + b"hello",
    "bare-cr": post("X-Note: a\rContent-Length: 5") + b"hello",
    "nul-in-value": post("X-Note: a\0b"),
    "two-hosts": request(ALLOWED.name, f"Host: {DENIED.name}"),
    "user-in-host": request(f"{ALLOWED.name}@{DENIED.name}"),
    "space-in-target": request(ALLOWED.name, target="/a b"),
}

UNJUDGEABLE = {
    "no-host": b"GET / HTTP/1.0\r\n\r\n",
    "http-2-preface": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "over-64-KiB": request(ALLOWED.name, "X-Note: " + "a" * 65536),
    "over-256-fields": request(ALLOWED.name, *(f"X-{number}: a" for number in range(256))),
}


@pytest.fixture
def sandbox(fwctl):
    return fwctl.sandbox(*allow(ALLOWED.name, OTHER.name, CAPTURE))


@pytest.fixture(params=["transparent", "proxied"])
def client_and_get(request, sandbox):
    """A connection, and a function that makes a request for a name in the form that it takes."""
    if request.param == "transparent":
        return wire.connect(sandbox, ALLOWED.ipv4, 80), wire.request
    return (wire.connect(sandbox, *sandbox.proxy),
            lambda name: wire.request(name, target=f"http://{name}/"))


def test_a_second_request_is_checked_by_itself(client_and_get, sandbox, host, internet):
    client, get = client_and_get
    assert wire.exchange(client, get(ALLOWED.name)).status == 200
    assert wire.exchange(client, get(DENIED.name)).status == 403
    sandbox.log.wait_for(event="request", host=DENIED.name, reason="not-allowed")
    assert internet.web.requests(host=DENIED.name) == []
    assert internet.dns.names() == {ALLOWED.name}
    assert host.packets.to(*DENIED.addresses) == []


def test_a_second_request_is_routed_by_itself(client_and_get, sandbox):
    client, get = client_and_get
    sites = [ALLOWED, ALLOWED, OTHER, ALLOWED]
    for site in sites:
        response = wire.exchange(client, get(site.name))
        assert response.body == page(site.name)
        assert response.headers["X-Address"] in site.addresses

    hosts = {record["conn"]: record["host"] for record in sandbox.log.records(event="connect")}
    assert list(hosts.values()) == [ALLOWED.name, OTHER.name, ALLOWED.name]
    assert [hosts[record["conn"]] for record in sandbox.log.records(event="request")] == [
        site.name for site in sites]


def test_pipelined_requests_are_answered_in_order(client_and_get, internet):
    client, get = client_and_get
    names = [ALLOWED.name, ALLOWED.name, OTHER.name]
    client.sendall(b"".join(map(get, [*names, DENIED.name])))
    assert [wire.read_response(client).body for _ in names] == list(map(page, names))
    assert wire.read_response(client).status == 403
    assert internet.web.requests(host=DENIED.name) == []


@pytest.mark.parametrize("name, status", [(ALLOWED.name, 200), (DENIED.name, 403)])
def test_a_head_split_at_any_byte_gets_the_same_verdict(sandbox, name, status):
    head = request(name)
    for cut in range(1, len(head)):
        with wire.connect(sandbox, ALLOWED.ipv4, 80) as client:
            wire.send_in_segments(client, head[:cut], head[cut:])
            assert wire.read_response(client).status == status, cut


@pytest.mark.parametrize("data", AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_an_ambiguous_request_is_refused(sandbox, host, data):
    client = wire.connect(sandbox, ALLOWED.ipv4, 80)
    assert wire.exchange(client, data).status == 403
    assert wire.has_ended(client)
    sandbox.log.wait_for(verdict="deny", reason="malformed")
    assert host.packets.all() == []


@pytest.mark.parametrize("data", UNJUDGEABLE.values(), ids=UNJUDGEABLE)
def test_a_request_that_cannot_be_judged_is_refused(sandbox, host, data):
    client = wire.connect(sandbox, *wire.resolve(sandbox, ALLOWED.name), 80)
    assert wire.exchange(client, data).status == 403
    sandbox.log.wait_for(event="connect", verdict="deny")
    assert host.packets.except_dns() == []


@pytest.mark.parametrize("body", [
    b"5\nhello\r\n0\r\n\r\n", b"5\r\nhelloXX0\r\n\r\n", b"-0\r\n\r\n", b"0;a\nb\r\n\r\n",
    b"10000000000000000\r\n\r\n",
], ids=["bare-lf", "no-crlf-after-data", "signed-size", "lf-in-extension", "overflowing-size"])
def test_nothing_after_a_bad_chunk_is_forwarded(sandbox, internet, body):
    server = internet.serve(servers.capture, port=8080)
    client = wire.connect(sandbox, ALLOWED.ipv4, 8080)
    client.sendall(request(CAPTURE, CHUNKED, method="POST") + body + SMUGGLED)
    servers.capture(client)
    assert b"smuggled" not in server.received()


@pytest.mark.parametrize("named", [DENIED.name, OTHER.name])
@pytest.mark.parametrize("proxied", [False, True], ids=["transparent", "proxied"])
def test_a_target_and_a_host_that_differ_are_refused(sandbox, host, proxied, named):
    for target, field in [(ALLOWED.name, named), (named, ALLOWED.name)]:
        client = wire.connect(sandbox, *(sandbox.proxy if proxied else (ALLOWED.ipv4, 80)))
        assert wire.exchange(client, request(field, target=f"http://{target}/")).status == 403
    sandbox.log.wait_for(reason="name-mismatch")
    assert host.packets.all() == []


def test_a_request_in_a_tunnel_must_name_the_tunnels_host(sandbox, internet):
    client, _ = wire.tunnel(sandbox, ALLOWED.name, 80)
    assert wire.exchange(client, request(ALLOWED.name)).status == 200
    assert wire.exchange(client, request(OTHER.name)).status == 403
    sandbox.log.wait_for(event="request", reason="name-mismatch")
    assert internet.web.requests(host=OTHER.name) == []


def test_the_origin_sees_nothing_that_was_meant_for_the_proxy(sandbox, internet):
    server = internet.serve(servers.capture_http, port=8080)
    with wire.connect(sandbox, *sandbox.proxy) as client:
        wire.exchange(client, request(CAPTURE, "Proxy-Authorization: Basic YTpi", "X-Kept: yes",
                                      "Proxy-Connection: keep-alive",
                                      target=f"http://{CAPTURE}/path?query"))
    head = server.result().lower()
    assert head.startswith(b"get /path?query http/1.1\r\n")
    assert b"x-kept: yes" in head and b"proxy-" not in head


def test_a_websocket_carries_frames_both_ways(sandbox):
    client = wire.connect(sandbox, ALLOWED.ipv4, 80)
    response = wire.exchange(client, request(ALLOWED.name, *WEBSOCKET, target="/websocket"))
    assert response.status == 101
    for text in (b"first", b"again"):
        client.sendall(b"\x81\x85\0\0\0\0" + text)
        assert wire.read(client, 7) == b"\x81\x05" + text


def test_a_declined_upgrade_leaves_requests_checked(sandbox, internet):
    server = internet.serve(servers.capture_http, port=8080)
    with wire.connect(sandbox, ALLOWED.ipv4, 8080) as client:
        client.sendall(request(CAPTURE, *WEBSOCKET) + SMUGGLED)
        assert [wire.read_response(client).status for _ in range(2)] == [200, 403]
    assert b"smuggled" not in server.received()


def test_an_upgrade_to_anything_but_websocket_is_stripped(sandbox, internet):
    server = internet.serve(servers.capture_http, port=8080)
    with wire.connect(sandbox, ALLOWED.ipv4, 8080) as client:
        response = wire.exchange(client, request(CAPTURE, "Connection: Upgrade", "Upgrade: h2c"))
    assert response.status == 200
    assert b"h2c" not in server.result()


def test_a_server_cannot_switch_protocols_unasked(sandbox, internet):
    def switch(connection):
        servers.read_head(connection)
        connection.sendall(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n")
        return servers.capture(connection)

    server = internet.serve(switch, port=8080)
    with wire.connect(sandbox, ALLOWED.ipv4, 8080) as client:
        client.sendall(request(CAPTURE) + SMUGGLED)
        client.recv(1)
    assert server.result() == b""


def test_a_body_is_sent_after_100_continue(sandbox, internet):
    client = wire.connect(sandbox, ALLOWED.ipv4, 80)
    head = request(ALLOWED.name, "Expect: 100-continue", "Content-Length: 5",
                   method="PUT", target="/files/note")
    assert wire.exchange(client, head).status == 100
    assert wire.exchange(client, b"hello").status == 201
    assert (internet.web.files / "note").read_bytes() == b"hello"


@pytest.mark.parametrize("chunked", [False, True], ids=["length", "chunked"])
def test_a_body_arrives_whole_and_the_next_request_is_checked(sandbox, internet, chunked):
    pieces = [SMUGGLED, random.Random(1).randbytes(3 << 20), b"x"]
    content = b"".join(pieces)
    if chunked:
        field = CHUNKED
        body = b"".join(b"%x;a=b\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    else:
        field, body = f"Content-Length: {len(content)}", content

    client = wire.connect(sandbox, ALLOWED.ipv4, 80)
    client.sendall(request(ALLOWED.name, field, method="PUT", target="/files/upload") + body
                   + SMUGGLED)
    assert [wire.read_response(client).status for _ in range(2)] == [201, 403]
    assert (internet.web.files / "upload").read_bytes() == content


@pytest.mark.parametrize("method, response", [
    ("GET", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nA: b\r\n\r\n"),
    ("GET", b"HTTP/1.1 204 No Content\r\n\r\n"),
    ("GET", b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n"),
    ("GET", b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"),
    ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"),
], ids=["chunked", "204", "304", "interim", "head"])
def test_the_end_of_a_response_is_found(sandbox, internet, method, response):
    def answer(connection):
        while servers.read_head(connection):
            connection.sendall(response)

    internet.serve(answer, port=8080)
    client = wire.connect(sandbox, ALLOWED.ipv4, 8080)
    client.sendall(request(CAPTURE, method=method))
    assert wire.read(client, len(response)) == response
    assert wire.exchange(client, SMUGGLED).status == 403


def test_a_response_may_end_with_the_connection(sandbox, internet):
    def answer(connection):
        servers.read_head(connection)
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + b"x" * 500000)

    internet.serve(answer, port=8080)
    assert sandbox.run("curl", "-fsS", f"http://{CAPTURE}/").check().stdout == "x" * 500000


def test_an_upstream_failure_is_an_error_and_not_a_denial(sandbox):
    client = wire.connect(sandbox, ALLOWED.ipv4, 8080)
    assert wire.exchange(client, request(CAPTURE)).status == 502
    assert sandbox.log.wait_for(event="close")["error"]
    assert sandbox.log.records(verdict="deny") == []


def test_a_tunnel_to_a_closed_port_is_a_502(fwctl):
    sandbox = fwctl.sandbox(*allow("allowed.example:7"))
    assert wire.tunnel(sandbox, ALLOWED.name, 7)[1].status == 502

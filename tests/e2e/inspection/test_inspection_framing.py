"""No request under inspection is read in one way by the gate and in another by the origin."""

import contextlib
import socket

import pytest
from hyperframe.frame import SettingsFrame

from lab import https, origin, wire
from lab.fwctl import allowing
from lab.https import HTTP1, HTTP2, VERSIONS
from lab.origin import Origin
from lab.plan import ALLOWED, DENIED, NEIGHBOUR
from lab.waiting import wait_until
from lab.web import HTTP1_PORT

HOST = f"{ALLOWED.name}:{origin.PORT}"
SMUGGLED = wire.request(HOST, target="/smuggled")
CHUNKED = "Transfer-Encoding: chunked"
LAST_CHUNK = b"0\r\n\r\n"
MOST_STREAMS, MOST_RESETS = 100, 1000

AMBIGUOUS_HTTP1 = {
    "length-and-chunked": ["Content-Length: 5", CHUNKED],
    "two-lengths": ["Content-Length: 5", "Content-Length: 50"],
    "signed-length": ["Content-Length: +5"],
    "unknown-coding": ["Transfer-Encoding: xchunked"],
    "chunked-twice": [CHUNKED, CHUNKED],
    "space-before-colon": ["Content-Length : 5"],
    "folded-line": ["X-Note: a", " Content-Length: 5"],
    "bare-cr": ["X-Note: a\rContent-Length: 5"],
    "two-hosts": [f"Host: {DENIED.name}"],
}


def post(*fields, method="POST", target="/", authority=HOST):
    return [f":method: {method}", ":scheme: https", f":authority: {authority}", f":path: {target}",
            *fields]


AMBIGUOUS_HTTP2 = {
    "chunked": post("transfer-encoding: chunked"),
    "two-lengths": post("content-length: 0", "content-length: 5"),
    "signed-length": post("content-length: +5"),
    "crlf-in-value": post("x-note: a\r\ncontent-length:0"),
    "lf-in-value": post("x-note: a\ncontent-length:0"),
    "nul-in-value": post("x-note: a\0b"),
    "crlf-in-name": post("x-note:a\r\ncontent-length: 0"),
    "colon-in-name": post("content-length:0: a"),
    "upper-case-name": post("Content-Length: 0"),
    "connection-field": post("connection: content-length"),
    "request-in-path": post(target="/ HTTP/1.1\r\n\r\nGET /smuggled"),
    "space-in-path": post(target="/a b"),
    "url-in-path": post(target=f"https://{DENIED.name}/"),
    "request-in-method": post(method="GET /smuggled HTTP/1.1\r\nX:"),
    "space-in-method": post(method="GET /smuggled"),
    "two-paths": post(":path: /smuggled"),
    "late-pseudo-field": post("x-note: a")[1:] + [":method: POST"],
    "no-path": post()[:-1],
    "user-in-authority": post(authority=f"{DENIED.name}@{HOST}"),
    "host-and-authority": post(f"host: {DENIED.name}"),
    "connect": [":method: CONNECT", f":authority: {HOST}"],
    "over-256-fields": post(*(f"x-{number}: a" for number in range(257))),
}

each_origin = pytest.mark.parametrize("far", VERSIONS)


@pytest.fixture
def sandbox(fwctl):
    return fwctl.sandbox(policy=allowing({"host": HOST, "inspect": True},
                                         f"{NEIGHBOUR.name}:{origin.PORT}"))


def connect(sandbox, version, **options):
    return https.connect(sandbox, version, port=origin.PORT, **options)


def denials(sandbox):
    return sandbox.log.records(verdict="deny")


def test_an_ambiguous_http1_request_is_refused(sandbox, internet):
    server = Origin(internet)
    for label, fields in AMBIGUOUS_HTTP1.items():
        seen = len(denials(sandbox))
        with connect(sandbox, HTTP1) as client:
            client.offer(wire.request(HOST, *fields, method="POST") + LAST_CHUNK + SMUGGLED)
            assert [client.response().status for _ in range(2)] == [403, None], label
        assert {record["reason"] for record in denials(sandbox)[seen:]} == {"malformed"}, label
    assert server.server.visits == []

    with connect(sandbox, HTTP1) as client:
        client.offer(wire.request(HOST, CHUNKED, method="POST") + LAST_CHUNK)
        assert client.response().body == origin.BODY


def test_an_ambiguous_http2_request_is_refused(sandbox, internet):
    server = Origin(internet)
    for label, fields in AMBIGUOUS_HTTP2.items():
        seen = len(denials(sandbox))
        with connect(sandbox, HTTP2) as client:
            stream = client.start(fields, end=False)
            client.send_body(stream, LAST_CHUNK + SMUGGLED)
            assert client.response(stream).status in (None, 403), label
        wait_until(lambda: denials(sandbox)[seen:], f"a denial of {label}")
        assert denials(sandbox)[-1]["reason"] in ("malformed", "name-mismatch"), label
    assert server.server.visits == []

    with connect(sandbox, HTTP2) as client:
        assert client.response(client.start(post())).body == origin.BODY


@each_origin
@pytest.mark.parametrize("length", [0, 5, 500], ids=["none", "too-short", "too-long"])
def test_an_http2_body_must_be_as_long_as_was_said(sandbox, internet, far, length):
    server = Origin(internet, far,
                    lambda request: origin.greet(request) if request.method == "GET" else None)
    with connect(sandbox, HTTP2) as client:
        assert client.fetch("GET", "/before").status == 200
        stream = client.start(post(f"content-length: {length}"), end=False)
        client.send_body(stream, b"hello" + SMUGGLED)
        assert client.response(stream).status in (None, 403)
    sandbox.log.wait_for(verdict="deny", reason="malformed")
    assert "smuggled" not in str([request.target for request in server.finished()])
    assert not any(request.is_whole and request.body for request in server.requests)


@each_origin
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_an_http2_body_with_no_length_stays_a_body(sandbox, internet, far, method):
    server = Origin(internet, far)
    with connect(sandbox, HTTP2) as client:
        stream = client.start(post(method=method), end=False)
        client.send_body(stream, LAST_CHUNK + SMUGGLED, end=False)
        client.send_fields(stream, ["authorization: Bearer late"])
        assert client.response(stream).status == 200
    [request] = server.finished()
    assert (request.body, request.trailers) == (LAST_CHUNK + SMUGGLED, [])


@each_origin
def test_nothing_after_a_bad_chunk_is_forwarded(sandbox, internet, far):
    server = Origin(internet, far)
    with connect(sandbox, HTTP1) as client:
        assert client.fetch().status == 200
        client.offer(wire.request(HOST, CHUNKED, method="POST") + b"5\r\nhelloXX" + LAST_CHUNK
                     + SMUGGLED)
        assert client.response().status in (None, 403)
    assert [request.method for request in server.finished() if request.is_whole] == ["GET"]


@each_origin
def test_a_body_that_was_abandoned_does_not_swallow_the_next_request(sandbox, internet, far):
    server = Origin(internet, far)
    with connect(sandbox, HTTP2) as client:
        stream = client.start(post("content-length: 50"), end=False)
        client.send_body(stream, b"hello", end=False)
        wait_until(lambda: server.requests, "the head to arrive")
        client.reset(stream)
        assert client.fetch("GET", "/next").body == origin.BODY
    abandoned, following = server.finished()
    assert (abandoned.is_whole, following.target) == (False, "/next")


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("tunnel", [False, True], ids=["transparent", "connect"])
def test_a_request_must_name_the_host_of_its_hello(sandbox, internet, version, tunnel):
    server = Origin(internet)
    for name in (NEIGHBOUR.name, DENIED.name, ALLOWED.ipv4):
        with connect(sandbox, version, tunnel=tunnel) as client:
            assert client.fetch().status == 200
            assert client.fetch("GET", "/fronted", host=f"{name}:{origin.PORT}").status == 403
    assert len(sandbox.log.records(event="request", reason="name-mismatch")) == 3
    assert [request.target for request in server.finished()] == ["/"] * 3


def test_a_url_in_the_request_line_must_name_the_host_of_its_hello(sandbox, internet):
    server = Origin(internet)
    with connect(sandbox, HTTP1) as client:
        assert client.fetch("GET", f"https://{NEIGHBOUR.name}:{origin.PORT}/").status == 403
    assert server.server.visits == []


def test_streams_past_the_cap_are_refused(sandbox, internet):
    server = Origin(internet, answer=lambda _: None)
    with connect(sandbox, HTTP2) as client:
        streams = [client.ask("/") for _ in range(MOST_STREAMS + 20)]
        client.read_until(lambda: len(client.resets) == 20)
        assert client.settings[SettingsFrame.MAX_CONCURRENT_STREAMS] == MOST_STREAMS
        assert list(client.resets) == streams[MOST_STREAMS:]
        wait_until(lambda: len(server.requests) >= MOST_STREAMS, "the other streams to arrive")
    assert len(server.finished()) == MOST_STREAMS


def test_each_stream_counts_against_the_limit_on_connections(fwctl, internet):
    server = Origin(internet, answer=lambda _: None)
    sandbox = fwctl.sandbox(policy=allowing({"host": HOST, "inspect": True},
                                            limits={"connections": 5}))
    with connect(sandbox, HTTP2) as client:
        streams = [client.ask("/") for _ in range(10)]
        assert client.response(streams[-1]).status != 200
        sandbox.log.wait_for(verdict="deny", reason="limit")
        wait_until(lambda: len(server.requests) >= 4, "the first streams to arrive")
    assert len(server.finished()) <= 5


def test_a_client_that_keeps_resetting_streams_is_sent_away(sandbox, internet):
    def reset_streams(count):
        for _ in range(count):
            client.reset(client.ask("/"))

    Origin(internet)
    with connect(sandbox, HTTP2) as client:
        reset_streams(50)
        assert client.fetch().status == 200
        reset_streams(MOST_RESETS)
        client.read_until(lambda: client.goaway)
        assert client.goaway
    sandbox.log.wait_for(verdict="deny", reason="limit")

    with connect(sandbox, HTTP2) as client:
        assert client.fetch().status == 200


def test_a_client_that_never_reads_cannot_queue_refusals_without_end(fwctl, internet):
    origin.Origin(internet, HTTP1, lambda request: None)
    sandbox = fwctl.sandbox(
        policy=allowing({"host": f"{ALLOWED.name}:{origin.PORT}", "inspect": True}))
    client = https.connect(sandbox, HTTP2, port=origin.PORT)
    for _ in range(100):
        client.ask("/")
    heads = (b"\0\0\1\1\5" + number.to_bytes(4) + b"\x82" for number in range(201, 400000, 2))
    with contextlib.suppress(OSError):
        client.socket.sendall(b"".join(heads))
    sandbox.log.wait_for(event="connect", verdict="deny", reason="limit")


def test_the_origins_of_a_burst_do_not_stay_to_use_up_the_limit(fwctl, internet):
    """Only an origin without HTTP/2 gets a connection for each stream."""
    sandbox = fwctl.sandbox(policy=allowing(
        {"host": ALLOWED.name, "ports": [HTTP1_PORT], "protocol": "tls", "inspect": True}))
    client = https.connect(sandbox, HTTP2, port=HTTP1_PORT)
    # In one segment, or each could be answered before the next is sent.
    client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
    streams = [client.ask("/") for _ in range(20)]
    client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)
    assert {client.response(stream).status for stream in streams} == {200}
    opened = len(sandbox.log.records(event="connect"))
    assert opened > 1
    wait_until(lambda: len(sandbox.log.records(event="close")) == opened - 1, "spares to close")
    assert client.fetch("GET").status == 200
    assert len(sandbox.log.records(event="connect")) == opened

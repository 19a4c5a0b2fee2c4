"""The corners of HTTP/2: what a server takes passes the gate, and RFC 9113's errors are errors."""

import hpack
import pytest
from h2.errors import ErrorCodes
from hyperframe import frame

from lab import https, origin, wire
from lab.fwctl import allowing
from lab.https import HTTP1, HTTP2, VERSIONS
from lab.origin import Origin
from lab.plan import ALLOWED
from lab.waiting import wait_until

HOST = f"{ALLOWED.name}:{origin.PORT}"
CLOSED, PROTOCOL = ErrorCodes.STREAM_CLOSED, ErrorCodes.PROTOCOL_ERROR

each_origin = pytest.mark.parametrize("far", VERSIONS)
each_pairing = pytest.mark.parametrize("near, far", [(a, b) for a in VERSIONS for b in VERSIONS])


@pytest.fixture
def sandbox(fwctl):
    return fwctl.sandbox(policy=allowing(
        {"host": ALLOWED.name, "ports": [443, origin.PORT], "methods": ["GET", "POST", "OPTIONS"]}))


def connect(sandbox, version=HTTP2):
    return https.connect(sandbox, version, port=origin.PORT)


def headers(stream, *fields, end=True):
    """It leaves HPACK's table alone, so it can be sent at any time."""
    block = hpack.Encoder().encode(hpack.NeverIndexedHeaderTuple(*field) for field in fields)
    return frame.HeadersFrame(stream, block, flags=["END_HEADERS"] + end * ["END_STREAM"])


@each_pairing
@pytest.mark.parametrize("value", ["a b ", "a b\t", " a b", "\ta b \t", " "], ids=repr)
def test_blanks_around_a_value_pass(sandbox, internet, near, far, value):
    def answer(request):
        if far == HTTP2:
            return headers(request.stream, (":status", "200"), ("x-reply", value)).serialize()
        return [("x-reply", value)], []

    server = Origin(internet, far, answer)
    with connect(sandbox, near) as client:
        response = client.fetch("GET", "/", f"x-note: {value}")
    assert (response.status, response.headers["x-reply"].strip()) == (200, value.strip())
    assert server.requests[0].values("x-note") == [value.strip()]


@each_pairing
def test_options_for_the_whole_server_pass(sandbox, internet, near, far):
    server = Origin(internet, far)
    with connect(sandbox, near) as client:
        assert client.fetch("OPTIONS", "*").status == 200
        assert client.fetch("GET", "*").status in (None, 403)
    assert [(request.method, request.target) for request in server.requests] == [("OPTIONS", "*")]
    sandbox.log.wait_for(event="request", path="*", verdict="allow")


@each_origin
@pytest.mark.parametrize("fields", [[], ["content-length: 0"]], ids=["no-length", "length-0"])
def test_a_get_may_be_ended_by_an_empty_data_frame(sandbox, internet, far, fields):
    server = Origin(internet, far)
    with connect(sandbox) as client:
        for count in (1, 2):
            stream = client.start(client.head("GET", "/", *fields), end=False)
            client.send(frame.DataFrame(stream))
            client.send(frame.PingFrame(0))
            client.read_until(lambda: client.frames[0].count(frame.PingFrame) == count)
            client.send(frame.DataFrame(stream, flags=["END_STREAM"]))
            assert client.response(stream).body == origin.BODY
    assert [request.values("transfer-encoding") for request in server.requests] == [[], []]
    assert sandbox.log.records(verdict="deny") == []


def test_a_get_may_have_no_chunks(sandbox, internet):
    Origin(internet)
    with connect(sandbox, HTTP1) as client:
        for _ in range(2):
            wire.send_in_segments(client.socket, wire.request(HOST, "Transfer-Encoding: chunked"),
                                  b"0\r", b"\n\r\n")
            assert client.response().body == origin.BODY


@pytest.mark.parametrize("body", [b"0\r\n\r\n", b""], ids=["data", "never-ended"])
def test_a_get_whose_body_is_not_seen_to_be_empty_is_denied(sandbox, internet, body):
    server = Origin(internet)
    with connect(sandbox) as client:
        stream = client.start(client.head(), end=False)
        client.send_body(stream, body)
        assert client.response(stream).status == 403
    assert server.server.visits == []


@pytest.mark.parametrize("version", VERSIONS)
def test_a_response_that_is_only_a_head_gains_no_length(sandbox, internet, version):
    Origin(internet, HTTP2, lambda request: headers(
        request.stream, (":status", "200"), ("grpc-status", "5")).serialize())
    with connect(sandbox, version) as client:
        for _ in range(2):
            response = client.fetch("POST", "/", "te: trailers", body=b"a")
            assert response.headers["grpc-status"] == "5"
            assert "content-length" not in response.headers
        assert version == HTTP1 or client.frames[1] == client.frames[3] == [frame.HeadersFrame]


def test_a_response_head_near_the_limit_passes(sandbox, internet):
    fields = [(f"x-{number}", "a" * 250) for number in range(250)]
    Origin(internet, answer=lambda _: (fields, [b"ok"]))
    assert sandbox.run("curl", "-fsS", "--max-time", "10", "--http2",
                       f"https://{HOST}/").check().stdout == "ok"


@pytest.mark.slow
@pytest.mark.parametrize("run", [20, 2000], ids=["mixed", "cancelled-last"])
def test_cancelled_streams_among_as_many_finished_ones(sandbox, run):
    with https.connect(sandbox, HTTP2) as client:
        for _ in range(2000 // run):
            for _ in range(run // 20):
                streams = [client.ask("/") for _ in range(20)]
                assert {client.response(stream).status for stream in streams} == {200}
            for _ in range(run):
                client.reset(client.ask("/"))
        assert (client.fetch().status, client.goaway) == (200, None)
    assert sandbox.log.records(verdict="deny") == []


def answer_root(request):
    return origin.greet(request) if request.target == "/" else None


def ask(stream, end=True):
    return headers(stream, (":method", "GET" if end else "POST"), (":scheme", "https"),
                   (":authority", HOST), (":path", "/unanswered"), end=end)


def data(stream):
    return frame.DataFrame(stream, b"a", flags=["END_STREAM"])


def cancel(stream):
    return frame.RstStreamFrame(stream, https.CANCEL)


def continuation(stream):
    return frame.ContinuationFrame(stream, b"", flags=["END_HEADERS"])


# RFC 9113 §5.1 and §5.1.1. Stream 1 has been asked and answered before the frames are sent.
STREAM_STATES = {
    "idle: DATA": ([data(3)], PROTOCOL),
    "idle: RST_STREAM": ([cancel(3)], PROTOCOL),
    "idle: WINDOW_UPDATE": ([frame.WindowUpdateFrame(3, 1)], PROTOCOL),
    "idle: CONTINUATION": ([continuation(3)], PROTOCOL),
    "half closed: DATA": ([ask(3), data(3)], CLOSED),
    "half closed: HEADERS": ([ask(3), ask(3)], CLOSED),
    "half closed: CONTINUATION": ([ask(3), continuation(3)], PROTOCOL),
    "reset: DATA": ([ask(3, end=False), cancel(3), data(3)], CLOSED),
    "reset: HEADERS": ([ask(3, end=False), cancel(3), ask(3)], CLOSED),
    "reset: CONTINUATION": ([ask(3, end=False), cancel(3), continuation(3)], PROTOCOL),
    "closed: DATA": ([data(1)], CLOSED),
    "closed: HEADERS": ([ask(1)], CLOSED),
    "closed: CONTINUATION": ([continuation(1)], PROTOCOL),
    "even id": ([ask(2)], PROTOCOL),
    "lower id": ([ask(5), ask(3)], PROTOCOL),
    "lower id, after a leap": ([ask(2 ** 31 - 1), ask(2 ** 31 - 3)], PROTOCOL),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", STREAM_STATES)
def test_a_frame_that_its_streams_state_forbids_is_an_error(sandbox, internet, case):
    frames, code = STREAM_STATES[case]
    Origin(internet, answer=answer_root)
    with connect(sandbox) as client:
        assert client.fetch().status == 200
        wire.send_in_segments(client.socket, *(
            piece for sent in frames for piece in (sent.serialize()[:4], sent.serialize()[4:])))
        client.read_until(lambda: client.goaway or client.resets)
        if client.goaway:
            assert client.goaway.error_code == code
        else:
            assert (type(frames[-1]), client.resets) == (frame.DataFrame,
                                                         {frames[-1].stream_id: code})


def test_frames_that_may_cross_a_streams_end_are_no_error(sandbox, internet):
    server = Origin(internet, answer=answer_root)
    with connect(sandbox) as client:
        assert client.fetch().status == 200
        for sent in (frame.WindowUpdateFrame(1, 1), frame.PriorityFrame(1), cancel(1)):
            client.send(sent)
        stream = client.start(client.head("POST", "/unanswered"), end=False)
        wait_until(lambda: len(server.requests) == 2, "the head to arrive")
        internet.stop_servers()
        client.read_until(lambda: stream in client.resets)
        client.send_body(stream, b"late", end=False)
        client.send_fields(stream, ["x-sum: 42"])
        Origin(internet)
        assert (client.fetch().status, client.goaway) == (200, None)
        assert client.resets[stream] != CLOSED

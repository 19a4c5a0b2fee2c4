"""Responses that are sloppy, early or refused reach a client as they would with no gate."""

import ssl
import threading

import pytest
from h2.errors import ErrorCodes

from lab import https, origin, servers
from lab.fwctl import allowing
from lab.https import HTTP1, HTTP2, VERSIONS
from lab.origin import Origin
from lab.plan import ALLOWED
from lab.waiting import TIMEOUT

URL = f"https://{ALLOWED.name}:{origin.PORT}/"
CURL = {HTTP1: ["curl", "-fsS", "--http1.1"], HTTP2: ["curl", "-fsS", "--http2"]}
OK = b"HTTP/1.1 200 OK\r\n"
LENGTH, CHUNKED = b"Content-Length: 2\r\n", b"Transfer-Encoding: chunked\r\n"
CHUNKS = b"\r\n2\r\nok\r\n0\r\n\r\n"

SLOPPY = {
    "length-twice": (OK + LENGTH + LENGTH + b"\r\nok", "ok"),
    "length-and-chunks": (OK + LENGTH + CHUNKED + CHUNKS, "ok"),
    "length-in-a-204": (b"HTTP/1.1 204 No Content\r\n" + LENGTH + b"\r\n", ""),
}


@pytest.fixture
def sandbox(fwctl):
    return fwctl.sandbox(policy=allowing(
        {"host": f"{ALLOWED.name}:{origin.PORT}", "methods": ["GET", "POST"]}))


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("case", SLOPPY)
def test_sloppy_framing_gives_the_right_body(sandbox, internet, version, case):
    response, body = SLOPPY[case]
    Origin(internet, answer=lambda _: response)
    assert sandbox.run(*CURL[version], URL, URL).check().stdout == 2 * body


@pytest.mark.parametrize("fields", [LENGTH + b"Content-Length: 3\r\n",
                                    b"Transfer-Encoding: gzip, chunked\r\n"])
def test_unclear_framing_is_not_made_to_look_clear(sandbox, internet, fields):
    Origin(internet, answer=lambda _: OK + fields + CHUNKS)
    with https.connect(sandbox, HTTP2, port=origin.PORT) as client:
        assert client.fetch().status is None


def test_a_folded_line_does_not_become_a_field(sandbox, internet):
    Origin(internet, answer=lambda _: OK + b"X-A: a\r\n b: c\r\n" + LENGTH + b"\r\nok")
    with https.connect(sandbox, HTTP2, port=origin.PORT) as client:
        assert set(client.fetch().headers) == {":status", "x-a", "content-length"}


def test_a_stream_that_the_origin_refuses_can_be_tried_again(sandbox, internet):
    answers = iter([origin.greet(None), ErrorCodes.REFUSED_STREAM, origin.greet(None)])
    Origin(internet, HTTP2, lambda _: next(answers))
    assert sandbox.run(*CURL[HTTP2], URL, URL).check().stdout == 2 * origin.BODY


def test_a_stream_that_was_answered_is_closed_though_its_request_is_not_over(sandbox):
    with https.connect(sandbox, HTTP2, port=origin.PORT) as client:
        stream = client.start(client.head("PUT"), end=False)
        assert client.response(stream).status == 403
        client.read_until(lambda: stream in client.resets)
        assert client.resets == {stream: ErrorCodes.NO_ERROR}


def test_a_request_that_ends_short_after_an_early_answer_is_no_denial(sandbox, internet):
    def answer_early(connection):
        with context.wrap_socket(connection.dup(), server_side=True) as secured:
            servers.read_head(secured)
            secured.sendall(b"HTTP/1.1 401 No\r\nContent-Length: 9\r\n\r\nearly")
            ended.wait(TIMEOUT)

    ended = threading.Event()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*internet.authority.issue(ALLOWED.name))
    internet.serve(answer_early, port=origin.PORT)
    with https.connect(sandbox, HTTP2, port=origin.PORT) as client:
        stream = client.start(client.head("POST", "/", "content-length: 100"), end=False)
        client.read_until(lambda: client.bodies[stream] == b"early")
        client.send_body(stream, b"short")
        client.read_until(lambda: stream in client.resets)
    ended.set()
    sandbox.stop()
    assert sandbox.log.records(verdict="deny") == []

"""A request that an HTTP/2 origin did not process can be sent again, and no other can."""

import itertools
import pathlib
import shutil
import subprocess

import pytest
from h2.errors import ErrorCodes
from hyperframe.frame import GoAwayFrame, HeadersFrame

from lab import https, origin
from lab.fwctl import allowing
from lab.https import HTTP1, HTTP2, VERSIONS
from lab.origin import Origin
from lab.plan import ALLOWED

HOST = f"{ALLOWED.name}:{origin.PORT}"
STATUS_200 = b"\x88"
MOST_REPLAYS, MOST_REPLAYED = 3, 128 * 1024

REFUSALS = {
    "refused-stream": lambda _: ErrorCodes.REFUSED_STREAM,
    "goaway": lambda request: GoAwayFrame(0, max(request.stream - 2, 0)).serialize(),
}

each_refusal = pytest.mark.parametrize("refusal", REFUSALS)


@pytest.fixture
def sandbox(fwctl):
    return fwctl.sandbox(policy=allowing({"host": HOST, "methods": ["POST"]}))


@pytest.fixture(scope="session")
def go_client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go")
    subprocess.run(["go", "build", "-o", folder / "post",
                    pathlib.Path(__file__).parents[2] / "lab/clients/post.go"], check=True)
    return folder / "post"


def refusing_every_other(internet, refusal):
    """Returns the list of the requests that the origin processes."""
    def answer(request):
        if next(turns) % 2 == 0:
            return REFUSALS[refusal](request)
        processed.append(request)
        return origin.greet(request)

    turns, processed = itertools.count(), []
    Origin(internet, HTTP2, answer)
    return processed


@pytest.mark.tools
@each_refusal
def test_gos_client_completes_every_post_once(sandbox, host, internet, go_client, refusal):
    processed = refusing_every_other(internet, refusal)
    shutil.copy(go_client, host.workspace)
    result = sandbox.run("./post", f"https://{HOST}/", "20").check()
    assert result.stdout == 20 * "HTTP/2.0 200\n"
    assert [(request.body, request.trailers) for request in processed] == [
        (b"%d" % number, [("x-sum", str(number))]) for number in range(20)]


@each_refusal
def test_an_http2_client_is_told_of_a_refusal(sandbox, internet, refusal):
    refusing_every_other(internet, refusal)
    with https.connect(sandbox, HTTP2, port=origin.PORT) as client:
        assert [client.fetch("POST", body=b"a").status for _ in range(4)] == [None, 200] * 2
        assert list(client.resets.values()) == [ErrorCodes.REFUSED_STREAM] * 2
    assert "refused" in sandbox.log.wait_for(event="close")["error"]


@each_refusal
def test_the_gate_asks_again_for_an_http1_client(sandbox, internet, refusal):
    processed = refusing_every_other(internet, refusal)
    bodies = [b"", b"a", b"b" * 100_000] * 2
    with https.connect(sandbox, HTTP1, port=origin.PORT) as client:
        assert [client.fetch("POST", body=body).status for body in bodies] == [200] * len(bodies)
        assert client.post_with_trailers(b"c", ["x-sum: 1"]).status == 200
    assert [request.body for request in processed] == [*bodies, b"c"]
    assert processed[-1].trailers == [("x-sum", "1")]
    assert len(sandbox.log.records(event="request", verdict="allow")) == 2 * len(processed)


@pytest.mark.parametrize("size, tries", [(1, 1 + MOST_REPLAYS), (MOST_REPLAYED, 1)])
def test_asking_again_has_bounds(sandbox, internet, size, tries):
    server = Origin(internet, HTTP2, REFUSALS["refused-stream"])
    with https.connect(sandbox, HTTP1, port=origin.PORT) as client:
        response = client.fetch("POST", body=b"a" * size)
    assert response.status == 502 and "did not process it" in response.body
    assert len(server.requests) == tries


@pytest.mark.parametrize("version", VERSIONS)
def test_a_goaway_after_each_response_fails_no_request(sandbox, internet, version):
    def answer(request):
        return (HeadersFrame(request.stream, STATUS_200, flags=["END_HEADERS", "END_STREAM"])
                .serialize() + GoAwayFrame(0, request.stream).serialize())

    server = Origin(internet, HTTP2, answer)
    with https.connect(sandbox, version, port=origin.PORT) as client:
        assert [client.fetch("POST", body=b"a").status for _ in range(10)] == [200] * 10
    assert len(server.requests) == 10


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("far, failure", [
    (HTTP1, "hang-up"), (HTTP2, "hang-up"), (HTTP2, "reset"), (HTTP2, "goaway-and-hang-up")])
def test_a_post_that_may_have_been_processed_is_not_tried_again(sandbox, internet, version, far,
                                                                failure):
    def answer(request):
        if request.target == "/first":
            return origin.greet(request)
        if failure == "hang-up":
            raise ConnectionAbortedError
        if failure == "reset":
            return ErrorCodes.INTERNAL_ERROR
        # A DATA frame on stream 0 ends the connection.
        return GoAwayFrame(0, request.stream).serialize() + bytes(9)

    server = Origin(internet, far, answer)
    with https.connect(sandbox, version, port=origin.PORT) as client:
        assert client.fetch("POST", "/first").status == 200
        assert client.fetch("POST", "/second", body=b"a").status in (None, 502)
        assert version == HTTP1 or ErrorCodes.REFUSED_STREAM not in client.resets.values()
    assert [request.target for request in server.finished()] == ["/first", "/second"]

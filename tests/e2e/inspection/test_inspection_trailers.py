"""Request trailers reach the origin, and are held to the checks that a head is."""

import socket

import pytest

from lab import https, origin, servers, wire
from lab.fwctl import allowing
from lab.https import HTTP1, HTTP2, VERSIONS
from lab.origin import Origin
from lab.plan import ALLOWED

HOST = f"{ALLOWED.name}:{origin.PORT}"
VALUE, PLACEHOLDER = "lab-value-4f1c9a7e52d8", "fwctl-placeholder-API_KEY"
RULE = {"host": HOST, "methods": ["POST"], "paths": ["/"]}

DENIED = {
    "authorization: Bearer someone-elses": "foreign-credential",
    "x_api_key: someone-elses": "foreign-credential",
    "cookie: session=1": "foreign-credential",
    "x-forwarded-host: other.example": "name-mismatch",
    "x-http-method-override: DELETE": "method",
    "x-original-url: /admin": "path",
}

each_pairing = pytest.mark.parametrize("near, far", [(a, b) for a in VERSIONS for b in VERSIONS])


@pytest.fixture
def sandbox(fwctl):
    secret = {"env": "API_KEY", "hosts": [ALLOWED.name], "header": "x-key"}
    return fwctl.sandbox(policy=allowing(RULE, secrets=[secret]), env={"API_KEY": VALUE})


def post(sandbox, version, trailers):
    with https.connect(sandbox, version, port=origin.PORT) as client:
        return client.post_with_trailers(b"body", trailers)


@each_pairing
def test_trailers_arrive(sandbox, internet, near, far):
    server = Origin(internet, far)
    with https.connect(sandbox, near, port=origin.PORT) as client:
        for _ in range(2):
            assert client.post_with_trailers(b"body", ["x-sum: 42 ", "x-b: c"],
                                             "trailer: x-sum").status == 200
    assert [(request.body, request.trailers, request.values("trailer"))
            for request in server.requests] == 2 * [
        (b"body", [("x-sum", "42"), ("x-b", "c")], ["x-sum"])]


@pytest.mark.parametrize("body", [b"", b"body", b"b" * 60000], ids=len)
@pytest.mark.parametrize("far, is_announced, has_length, has_trailers", [
    (HTTP2, True, True, True), (HTTP2, False, True, True),
    (HTTP1, True, False, True), (HTTP1, False, True, False)])
def test_trailers_after_a_body_of_known_length(sandbox, internet, body, far, is_announced,
                                               has_length, has_trailers):
    server = Origin(internet, far)
    fields = [f"content-length: {len(body)}"] + is_announced * ["trailer: x-sum"]
    with https.connect(sandbox, HTTP2, port=origin.PORT) as client:
        assert client.post_with_trailers(body, ["x-sum: 42"], *fields).status == 200
        assert client.fetch("POST", body=b"next").status == 200
    first, second = server.requests
    assert (first.body, second.body, second.trailers) == (body, b"next", [])
    assert first.values("content-length") == has_length * [str(len(body))]
    assert first.trailers == has_trailers * [("x-sum", "42")]


@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_trailers_give_no_body_to_a_request_that_may_have_none(fwctl, internet, method):
    server = Origin(internet, answer=lambda _: b"HTTP/1.1 204 No Content\r\n\r\n")
    sandbox = fwctl.sandbox(policy=allowing(RULE | {"methods": [method]}))
    with https.connect(sandbox, HTTP2, port=origin.PORT) as client:
        for _ in range(2):
            stream = client.start(client.head(method, "/", "content-length: 0", "trailer: x-sum"),
                                  end=False)
            client.send_fields(stream, ["x-sum: 42"])
            assert client.response(stream).status == 204
    assert [(request.values("transfer-encoding"), request.trailers)
            for request in server.requests] == 2 * [([], [])]


def test_trailers_arrive_in_plain_http(fwctl, internet):
    server = internet.serve(servers.capture, port=8080)
    sandbox = fwctl.sandbox(policy=allowing(f"{ALLOWED.name}:8080"))
    with wire.connect(sandbox, ALLOWED.ipv4, 8080) as client:
        client.sendall(wire.request(f"{ALLOWED.name}:8080", "Transfer-Encoding: chunked",
                                    method="POST")
                       + b"1\r\na\r\n0\r\nHost: b\r\nX-Sum: 42\r\nContent-Length: 5\r\n\r\n")
        client.shutdown(socket.SHUT_WR)
        servers.capture(client)
    assert server.received().endswith(b"\r\n\r\n1\r\na\r\n0\r\nX-Sum: 42\r\n\r\n")


@each_pairing
def test_what_a_head_may_not_have_trailers_may_not(sandbox, internet, near, far):
    server = Origin(internet, far)
    for field, reason in DENIED.items():
        response = post(sandbox, near, ["x-sum: 42", field])
        assert response.status == 403 and "trailers" in response.body, field
        assert sandbox.log.records(verdict="deny")[-1]["reason"] == reason, field
    assert not any(request.trailers for request in server.finished())
    assert not any(request.is_whole for request in server.requests)


@each_pairing
def test_a_secret_is_not_put_in_a_trailer(sandbox, internet, near, far):
    server = Origin(internet, far)
    assert post(sandbox, near, [f"x-key: {PLACEHOLDER}"]).status == 200
    assert server.requests[0].trailers == [("x-key", PLACEHOLDER)]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("trailers", [["x-a : b"], ["x-a: b\rx-c: d"], ["x: " + "a" * 7000] * 10],
                         ids=["space-before-colon", "bare-cr", "over-64-KiB"])
def test_malformed_trailers_are_denied(sandbox, internet, version, trailers):
    server = Origin(internet)
    assert post(sandbox, version, trailers).status in (None, 403)
    sandbox.log.wait_for(verdict="deny", reason="malformed")
    assert not any(request.trailers for request in server.finished())


@each_pairing
def test_trailers_count_as_upload(fwctl, internet, near, far):
    server = Origin(internet, far)
    sandbox = fwctl.sandbox(policy=allowing(RULE | {"upload": "4KiB"}))
    assert [post(sandbox, near, ["x-a: " + "a" * 3000]).status for _ in range(2)] == [200, 403]
    sandbox.log.wait_for(verdict="deny", reason="upload-budget")
    assert sum(len(value) for request in server.finished() for _, value in request.trailers) < 4096


def test_observe_mode_passes_trailers_and_logs_what_it_would_deny(fwctl, internet):
    server = Origin(internet)
    sandbox = fwctl.sandbox("--mode", "observe", policy=allowing(RULE))
    assert post(sandbox, HTTP1, ["x-original-url: /admin"]).status == 200
    assert server.requests[0].trailers == [("x-original-url", "/admin")]
    sandbox.log.wait_for(verdict="observe", reason="path")

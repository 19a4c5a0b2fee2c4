"""What comes back from a secret's host: the value is masked, and a 401 renews it."""

import base64
import concurrent.futures
import gzip
import hashlib
import random
import threading
import zlib

import pytest

from lab import https, origin
from lab.fwctl import allowing
from lab.https import HTTP1, HTTP2, VERSIONS
from lab.origin import Origin
from lab.plan import ALLOWED
from lab.waiting import wait_until

VALUE, PLACEHOLDER = "lab-value-4f1c9a7e52d8", "fwctl-placeholder-API_KEY"
MASK = "*" * len(VALUE)
HOST = f"{ALLOWED.name}:{origin.PORT}"
BEARER = f"authorization: Bearer {PLACEHOLDER}"
CURL = f"curl -fsS -H '{BEARER}' https://{HOST}"
PATIENCE = 60

each_pair = pytest.mark.parametrize("near, far", [(a, b) for a in VERSIONS for b in VERSIONS])


@pytest.fixture
def start(fwctl):
    def started(value=VALUE, **keys):
        secret = {"env": "API_KEY", "hosts": [HOST], **keys}
        return fwctl.sandbox(policy=allowing(HOST, secrets=[secret]), env={"API_KEY": value})
    return started


def connect(sandbox, version=HTTP1):
    return https.connect(sandbox, version, port=origin.PORT)


def token_of(request):
    return "".join(request.values("authorization")).removeprefix("Bearer ")


def counted(body, *fields):
    lines = ["HTTP/1.1 200 OK", f"Content-Length: {len(body)}", *fields, "", ""]
    return "\r\n".join(lines).encode() + body


def read_until(client, end):
    received = b""
    while not received.endswith(end):
        assert (more := client.socket.recv(65536)), received
        received += more
    return received.decode()


@each_pair
def test_an_echo_is_masked_in_the_head_and_across_chunks(start, internet, near, far):
    def echo(request):
        text = f"<{token_of(request)}|{VALUE}{VALUE[:-1]}"
        return [("x-echo", text)], [letter.encode() for letter in text]

    Origin(internet, far, echo)
    basic = base64.b64encode(f"me:{PLACEHOLDER}".encode()).decode()
    encoded = base64.b64encode(f"me:{VALUE}".encode())
    with connect(start(), near) as client:
        for fields, shown in (([BEARER], MASK), ([], ""),
                              ([f"authorization: Basic {basic}"], "Basic " + "*" * len(encoded))):
            response = client.fetch("GET", "/", *fields)
            assert response.body == response.headers["x-echo"] == f"<{shown}|{MASK}{VALUE[:-1]}"


def test_interim_heads_and_trailers_are_masked_and_extensions_dropped(start, internet):
    text = ("HTTP/1.1 103 {0}\r\nLink: {0}\r\n\r\n"
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
            "2{1}\r\nok\r\n0\r\nX-Echo: {0}\r\nX-End: 1\r\n\r\n")
    Origin(internet, answer=lambda _: text.format(VALUE, f";a={VALUE}").encode())
    with connect(start()) as client:
        client.ask("/")
        assert read_until(client, b"X-End: 1\r\n\r\n") == text.format(MASK, "")


def test_a_large_body_keeps_its_length(start, internet):
    body = (VALUE + "x") * 100_000
    Origin(internet, answer=lambda _: counted(body.encode()))
    sandbox = start()
    for version in VERSIONS:
        with connect(sandbox, version) as client:
            assert client.fetch().body == body.replace(VALUE, MASK)


def test_a_short_value_is_left_alone(start, internet):
    Origin(internet)
    with connect(start("hello")) as client:
        assert client.fetch("GET", "/", BEARER).body == origin.BODY


@pytest.mark.parametrize("far", VERSIONS)
def test_a_stream_is_not_held_up(start, internet, far):
    steps = [("data: 1\n\n", "data: 1\n\n"), ("word", "word"), (f"a{VALUE[:9]}", "a"),
             (VALUE[9:], MASK)]
    seen = threading.Semaphore(0)

    def pieces():
        for piece, _ in steps:
            yield piece.encode()
            seen.acquire(timeout=PATIENCE)

    Origin(internet, far, lambda _: ([], pieces()))
    with connect(start(), HTTP2) as client:
        stream, wanted = client.ask("/"), b""
        for _, shown in steps:
            wanted += shown.encode()
            client.read_until(lambda: len(client.bodies[stream]) >= len(wanted))
            assert client.bodies[stream] == wanted
            seen.release()


def test_an_origin_is_asked_not_to_compress(start, internet):
    def answer(request):
        if "gzip" in request.values("accept-encoding")[0]:
            return counted(gzip.compress(VALUE.encode()), "Content-Encoding: gzip")
        return counted(VALUE.encode())

    Origin(internet, answer=answer)
    assert start().run("sh", "-c", f"{CURL} --compressed").check().stdout == MASK


def test_what_is_compressed_anyway_passes_unchanged_unless_it_has_the_value(start, internet):
    text = base64.b64encode(random.Random(1).randbytes(600_000))
    stored = gzip.compress(text) + gzip.compress(b"a second member")
    answers = {
        "/stored": counted(stored, "Content-Encoding: gzip"),
        "/file": counted(stored, "Content-Type: application/gzip"),
        "/early": counted(zlib.compress(VALUE.encode()), "Content-Encoding: deflate"),
        "/late": counted(gzip.compress(text + VALUE.encode() + text), "Content-Encoding: gzip"),
        "/brotli": counted(b"opaque", "Content-Encoding: br"),
    }
    Origin(internet, answer=lambda request: answers[request.target])
    sandbox = start()
    for target in ("/stored", "/file"):
        digest = sandbox.run("sh", "-c", f"{CURL}{target} | sha256sum").stdout.split()[0]
        assert digest == hashlib.sha256(stored).hexdigest()
    for target in ("/early", "/brotli"):
        with connect(sandbox) as client:
            response = client.fetch("GET", target)
        assert response.status == 502 and "cannot be masked" in response.body
    late = sandbox.run("sh", "-c", f"{CURL}/late --compressed")
    assert "curl:" in late.stderr and text.decode().startswith(late.stdout)


class Issuer:
    """A server that takes only the latest token, and a command that prints it."""

    def __init__(self, host, internet, version=HTTP1):
        self._host, self._path, self._number = host, host.home / "tool" / "token", 0
        self.command = ["cat", str(self._path)]
        self.expire()
        self.server = Origin(internet, version, self._answer)

    def expire(self):
        self._number += 1
        token = f"{VALUE}-{self._number:03}"
        self._host.put(self._path.with_name("next"), token).rename(self._path)
        self.token = token

    def _answer(self, request):
        is_good = token_of(request) == self.token and request.target != "/never"
        return [], [f"{token_of(request)} {len(request.body)}".encode()], 200 if is_good else 401


@each_pair
def test_a_request_is_replayed_with_the_renewed_value(start, host, internet, near, far):
    issuer = Issuer(host, internet, far)
    with connect(start(command=issuer.command), near) as client:
        old = issuer.token
        issuer.expire()
        response = client.fetch("POST", "/", BEARER, body=b"x" * 30_000)
        assert (response.status, response.body) == (200, f"{MASK}**** 30000")
        assert [*map(token_of, issuer.server.requests)] == [old, issuer.token]
        assert client.fetch("GET", "/", BEARER).status == 200


def test_a_401_that_a_replay_cannot_mend_is_passed_on(start, host, internet):
    issuer = Issuer(host, internet)
    requests = issuer.server.requests
    with connect(start(command=issuer.command)) as client:
        issuer.expire()
        assert (client.fetch().status, len(requests)) == (401, 1)
        large = client.fetch("POST", "/", BEARER, body=b"x" * 200_000)
        assert (large.status, large.body, len(requests)) == (401, f"{MASK}**** 200000", 2)
        assert (client.fetch("GET", "/", BEARER).status, len(requests)) == (200, 3)
        issuer.expire()
        assert (client.fetch("GET", "/never", BEARER).status, len(requests)) == (401, 5)
        assert (client.fetch("GET", "/never", BEARER).status, len(requests)) == (401, 6)


def test_requests_go_on_succeeding_while_tokens_expire(start, host, internet):
    issuer = Issuer(host, internet)
    sandbox, is_over, successes = start(command=issuer.command), threading.Event(), [0] * 6

    def load(place, client):
        with client:
            while not is_over.wait(0.005):
                assert client.fetch("POST", "/", BEARER, body=b"data").status == 200
                successes[place] += 1

    clients = [connect(sandbox, VERSIONS[place % 2]) for place in range(len(successes))]
    with concurrent.futures.ThreadPoolExecutor(len(clients)) as pool:
        loads = [pool.submit(load, *pair) for pair in enumerate(clients)]
        try:
            for _ in range(3):
                issuer.expire()
                before = list(successes)
                wait_until(lambda: any(each.done() for each in loads)
                           or all(now > then + 5 for now, then in zip(successes, before)),
                           "every client to go on")
        finally:
            is_over.set()
    for each in loads:
        each.result()

"""What works with no gate in between works through one that decrypts, and origins are verified."""

import filecmp
import json
import pathlib
import random
import subprocess
import threading

import pytest

from lab import https, origin, servers
from lab.certificates import Authority
from lab.fwctl import GATE, allowing
from lab.https import HTTP1, HTTP2, VERSIONS
from lab.origin import Origin
from lab.plan import ALLOWED, NEIGHBOUR, OTHER
from lab.trial import is_sanitized
from lab.waiting import TIMEOUT, wait_until
from lab.web import HTTP1_PORT, page

SOURCES = pathlib.Path(__file__).parents[2] / "lab/clients"
MIB, GIB = 1 << 20, 1 << 30

INSPECTED = {"host": ALLOWED.name, "ports": [443, HTTP1_PORT, origin.PORT], "protocol": "tls",
             "inspect": True}

CURL = {HTTP1: ["curl", "-fsS", "--http1.1"], HTTP2: ["curl", "-fsS", "--http2"]}
NGINX = {HTTP1: f"https://{ALLOWED.name}:{HTTP1_PORT}", HTTP2: f"https://{ALLOWED.name}"}
NGINX_CALLS_IT = {HTTP1: "HTTP/1.1", HTTP2: "HTTP/2.0"}

# ASan otherwise holds on to freed memory, which would look like growth.
NO_QUARANTINE = {"ASAN_OPTIONS": "quarantine_size_mb=0:thread_local_quarantine_size_kb=0"}

each_version = pytest.mark.parametrize("version", VERSIONS)
each_pairing = pytest.mark.parametrize("near, far", [(a, b) for a in VERSIONS for b in VERSIONS])


@pytest.fixture
def sandbox(fwctl):
    return fwctl.sandbox(policy=allowing(INSPECTED, NEIGHBOUR.name), env=NO_QUARANTINE)


@pytest.fixture
def start_server(internet):
    """Runs a command on the internet until the end of the test."""
    started = []

    def start(*command):
        started.append(internet.start(*command))
        wait_until(lambda: internet.accepts("::1", origin.PORT), lambda: f"{started} to listen")

    yield start
    for process in started:
        process.popen.kill()
        process.wait()


def peak_memory(process):
    status = pathlib.Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


@each_pairing
@pytest.mark.parametrize("via", ["transparent", "connect"])
def test_requests_pass_and_each_is_logged(sandbox, internet, near, far, via):
    proxy = ["--proxy", sandbox.environment["FWCTL_PROXY"]] if via == "connect" else []
    result = sandbox.run(*CURL[near], *proxy, "--write-out", "%{http_version} %{num_connects}\n",
                         f"{NGINX[far]}/first?private", f"{NGINX[far]}/second").check()
    number = "2" if near == HTTP2 else "1.1"
    assert result.stdout == f"{page(ALLOWED.name)}{number} 1\n{page(ALLOWED.name)}{number} 0\n"
    internet.web.wait_for(uri="/first?private", sni=ALLOWED.name, protocol=NGINX_CALLS_IT[far])

    [connection] = sandbox.log.records(event="connect")
    assert (connection["via"], connection["inspected"]) == (via, True)
    requests = sandbox.log.records(event="request", conn=connection["conn"], method="GET",
                                   host=ALLOWED.name, verdict="allow")
    assert [record["path"] for record in requests] == ["/first", "/second"]
    assert "error" not in sandbox.log.wait_for(event="close", conn=connection["conn"])


def test_a_host_whose_rule_does_not_ask_is_not_decrypted(sandbox):
    with https.connect(sandbox, HTTP2, NEIGHBOUR.name) as client:
        assert not https.is_decrypted(client.socket)
        assert client.fetch().body == page(NEIGHBOUR.name)
    assert not sandbox.log.wait_for(event="connect").get("inspected")
    assert sandbox.log.records(event="request") == []

    with https.connect(sandbox, HTTP2) as client:
        assert https.is_decrypted(client.socket)


def test_a_hosts_certificate_is_made_once_for_each_sandbox(fwctl, sandbox):
    def certificate(place):
        with https.secure(place, HTTP1) as client:
            return client.getpeercert(binary_form=True)

    assert certificate(sandbox) == certificate(sandbox)
    assert certificate(sandbox) != certificate(fwctl.sandbox(policy=allowing(INSPECTED)))


def test_each_name_under_a_wildcard_is_inspected(fwctl):
    sandbox = fwctl.sandbox(policy=allowing({"host": "*.wild.example", "inspect": True}))
    for name in ("a.wild.example", "b.wild.example"):
        with https.connect(sandbox, HTTP2, name, address=ALLOWED.ipv6) as client:
            assert https.is_decrypted(client.socket)
            assert client.fetch().body == page(name)


@pytest.mark.parametrize("flags", [["--tls-max", "1.2"], ["--no-alpn"], ["--http1.0"]], ids=str)
def test_an_older_client_is_served(sandbox, flags):
    assert sandbox.run("curl", "-fsS", *flags, NGINX[HTTP2]).check().stdout == page(ALLOWED.name)


@each_pairing
def test_fields_and_bodies_cross_unchanged(sandbox, internet, near, far):
    def answer(request):
        return [("x-reply", "Mixed Case")], [request.body[:5], request.body[5:]]

    server = Origin(internet, far, answer)
    with https.connect(sandbox, near, port=origin.PORT) as client:
        response = client.fetch("POST", "/a%20b?c=%2F", "x-note: Kept, As Is", body=b"some body")
    assert (response.headers["x-reply"], response.body) == ("Mixed Case", "some body")
    [request] = server.requests
    assert (request.method, request.target) == ("POST", "/a%20b?c=%2F")
    assert request.values("x-note") == ["Kept, As Is"]
    assert request.values("host") + request.values(":authority") == [client.host]


@each_pairing
def test_responses_with_no_body_leave_the_connection_usable(sandbox, internet, near, far):
    (internet.web.files / "note").write_text("hello")
    with https.connect(sandbox, near, port=443 if far == HTTP2 else HTTP1_PORT) as client:
        head = client.fetch("HEAD", "/files/note")
        assert (head.status, head.headers["content-length"], head.body) == (200, "5", "")
        assert client.fetch("GET", "/files/note", "if-none-match: *").status == 304
        assert client.fetch("PUT", "/files/note", body=b"again").status == 204
        assert client.fetch("GET", "/files/note").body == "again"


@each_pairing
def test_a_body_of_unknown_length_arrives(sandbox, internet, near, far):
    text = random.Random(1).randbytes(MIB).hex()
    sandbox.run(*CURL[near], "--upload-file", "-", f"{NGINX[far]}/files/text", input=text).check()
    assert (internet.web.files / "text").read_text() == text


@each_pairing
def test_an_origin_may_close_an_idle_connection(sandbox, internet, near, far):
    Origin(internet, far)
    with https.connect(sandbox, near, port=origin.PORT) as client:
        assert client.fetch().status == 200
        internet.stop_servers()
        assert "error" not in sandbox.log.wait_for(event="close")
        Origin(internet, far)
        # An HTTP/1.1 client may have its own connection closed, as it would with no gate.
        assert client.fetch().status in ([200] if near == HTTP2 else [200, None])


@each_pairing
def test_an_event_arrives_before_the_next_is_sent(sandbox, internet, near, far):
    def events():
        yield b"data: first\n\n"
        if heard.wait(TIMEOUT):
            yield b"data: second\n\n"

    heard = threading.Event()
    Origin(internet, far, lambda _: ([("content-type", "text/event-stream")], events()))
    with https.connect(sandbox, near, port=origin.PORT) as client:
        client.ask("/events")
        received = b""
        for word in (b"first", b"second"):
            while word not in received:
                data = client.socket.recv(65536)
                assert data, received
                received += data
            heard.set()


@each_pairing
def test_a_response_that_is_cut_short_does_not_look_whole(sandbox, internet, near, far):
    def pieces():
        yield b"half"
        raise ConnectionAbortedError

    Origin(internet, far, lambda _: ([], pieces()))
    with https.connect(sandbox, near, port=origin.PORT) as client:
        assert client.fetch().status in (None, 502)


@each_version
def test_trailers_pass_from_an_origin_that_has_only_http2(sandbox, internet, start_server, version):
    (internet.web.files / "note").write_text("hello\n")
    certificate, key = internet.authority.issue(ALLOWED.name)
    start_server("nghttpd", "--htdocs", internet.web.files, "--trailer", "x-sum: 42", origin.PORT,
                 key, certificate)
    url = f"https://{ALLOWED.name}:{origin.PORT}/note"
    if version == HTTP2:
        output = sandbox.run("nghttp", "--verbose", url).check().stdout
    else:
        output = sandbox.run(*CURL[HTTP1], "--dump-header", "-", url).check().stdout
    assert "hello\n" in output
    # HTTP/1.1 has no place for trailers after a body whose length was given.
    assert version == HTTP1 or "x-sum: 42" in output.partition("hello\n")[2]


def test_grpc_works(fwctl, host, internet, start_server):
    script = host.put("rpc.py", (SOURCES / "rpc.py").read_text())
    start_server("/usr/bin/python3", script, "serve", origin.PORT,
                 *internet.authority.issue(ALLOWED.name))
    result = fwctl.run("--", "/usr/bin/python3", script, "call", f"{ALLOWED.name}:{origin.PORT}",
                       policy=allowing(INSPECTED | {"paths": ["/lab.Echo/*"]})).check()
    assert json.loads(result.stdout) == {
        "unary": [2000000, {"x-length": "2000000"}],
        "refused": ["NOT_FOUND", "no such thing"],
        "denied": "PERMISSION_DENIED",
        "chat": [["ONE", "TWO", "THREE"], "OK"],
    }
    assert result.log.records(event="request", path="/lab.Echo/Chat", verdict="allow")


def test_a_websocket_works(sandbox, host):
    script = host.put("chat.py", (SOURCES / "chat.py").read_text())
    result = sandbox.run("/usr/bin/python3", script, f"wss://{ALLOWED.name}/websocket", "a", "b")
    assert result.check().stdout == "a\nb\n"
    assert sandbox.log.records(event="request", path="/websocket", verdict="allow")


@pytest.mark.slow
@each_pairing
def test_a_large_transfer_each_way_takes_no_memory(sandbox, program, host, internet, near, far):
    size = GIB if near == far and not is_sanitized(program) else 64 * MIB
    original = host.put("large", "")
    with original.open("wb") as file:
        for place in range(0, size, MIB):
            file.seek(place)
            file.write(b"%d" % place)
        file.truncate(size)
    gate = sandbox.process.descendant(GATE)
    sandbox.run(*CURL[near], NGINX[far]).check()
    before = peak_memory(gate)

    url = f"{NGINX[far]}/files/large"
    sandbox.run(*CURL[near], "--upload-file", "large", url).check()
    assert filecmp.cmp(original, internet.web.files / "large", shallow=False)
    sandbox.run("sh", "-c", '"$@" | cmp - large', "sh", *CURL[near], url).check()
    assert peak_memory(gate) - before < 8 * MIB


@each_pairing
def test_a_client_that_does_not_read_holds_the_origin_back(sandbox, internet, near, far):
    def queues_are_still():
        sizes.append(sandbox.run("ss", "-Htn").check().stdout)
        return len(sizes) > 3 and len(set(sizes[-3:])) == 1

    subprocess.run(["truncate", "--size=1G", internet.web.files / "large"], check=True)
    gate, sizes = sandbox.process.descendant(GATE), []
    with https.connect(sandbox, near, port=443 if far == HTTP2 else HTTP1_PORT) as client:
        assert client.fetch().status == 200
        before = peak_memory(gate)
        client.ask("/files/large")
        wait_until(queues_are_still, "the queues to fill", interval=0.1)
        assert internet.web.requests(uri="/files/large") == []
        assert peak_memory(gate) - before < 8 * MIB


@each_version
def test_h2load_passes_and_leaves_nothing_behind(sandbox, internet, version):
    def load(count):
        output = sandbox.run("h2load", f"--requests={count}", "--clients=2",
                             "--max-concurrent-streams=10", NGINX[version]).check().stdout
        assert "Application protocol: h2" in output and f"{count} 2xx" in output, output
        wait_until(lambda: gate.num_fds() <= descriptors + 4, "the gate's connections to close")

    gate = sandbox.process.descendant(GATE)
    descriptors = gate.num_fds()
    load(1000)
    before = peak_memory(gate)
    load(10000)
    assert peak_memory(gate) - before < 2 * MIB
    wait_until(lambda: len(internet.web.requests()) == 11000, "nginx to log each request once")
    # nginx sends GOAWAY after 1,000 streams, and those that it then refuses are tried again.
    retries = len(sandbox.log.records(event="request", verdict="allow")) - 11000
    assert retries == 0 or (version == HTTP2 and 0 < retries < 1000)


@each_version
@pytest.mark.parametrize("flaw, words", [
    ("wrong-name", "mismatch"), ("expired", "expired"), ("unknown-issuer", "issuer"),
])
def test_an_origin_that_fails_verification_gets_nothing(sandbox, host, internet, version, flaw,
                                                        words):
    identities = {
        "wrong-name": lambda: internet.authority.issue(OTHER.name),
        "expired": lambda: internet.authority.issue_expired(ALLOWED.name),
        "unknown-issuer": lambda: Authority(host.scratch / "unknown").issue(ALLOWED.name),
    }
    server = Origin(internet, identity=identities[flaw]())
    with https.connect(sandbox, version, port=origin.PORT) as client:
        response = client.fetch()
    assert response.status == 502 and words in response.body
    assert words in sandbox.log.wait_for(event="close")["error"]
    assert sandbox.log.records(verdict="deny") == []
    assert server.finished() == [] and server.server.visits


def test_ca_file_adds_to_the_roots(fwctl, host, internet):
    private = Authority(host.scratch / "private")
    Origin(internet, identity=private.issue(ALLOWED.name))
    policy = allowing(INSPECTED)
    policy["network"]["ca_file"] = str(private.certificate)
    sandbox = fwctl.sandbox(policy=policy)
    for port, body in [(origin.PORT, origin.BODY), (443, page(ALLOWED.name))]:
        with https.connect(sandbox, HTTP1, port=port) as client:
            assert client.fetch().body == body


@each_version
@pytest.mark.parametrize("handler", [None, servers.speak_first], ids=["closed", "not-tls"])
def test_an_origin_that_cannot_be_reached_is_a_502(sandbox, internet, version, handler):
    if handler:
        internet.serve(handler, port=origin.PORT)
    with https.connect(sandbox, version, port=origin.PORT) as client:
        assert client.fetch().status == 502
    assert sandbox.log.wait_for(event="close")["error"]


@pytest.mark.parametrize("restriction", [{"inspect": True}, {"methods": ["GET"]}], ids=str)
def test_a_reload_that_restricts_a_host_cuts_what_is_not_decrypted(fences, restriction):
    fence = fences.make("run").allow(INSPECTED, OTHER.name, NEIGHBOUR.name).start()
    clients = [https.connect(fence.place, HTTP1, site.name) for site in (OTHER, NEIGHBOUR, ALLOWED)]
    assert [client.fetch().status for client in clients] == [200, 200, 200]

    fence.allow(INSPECTED, {"host": OTHER.name, **restriction}, NEIGHBOUR.name).reload().check()
    with clients[0] as restricted, clients[1] as untouched, clients[2] as inspected:
        assert restricted.fetch().status is None
        assert (untouched.fetch().status, inspected.fetch().status) == (200, 200)

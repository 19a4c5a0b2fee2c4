"""No more than a rule's `upload` is sent, however the workload divides it up."""

import contextlib
import ssl

import pytest

from lab import https, origin, servers, wire
from lab.fwctl import GATE, GATE_STOPPED, allowing
from lab.https import HTTP1, HTTP2, VERSIONS
from lab.origin import Origin
from lab.plan import ALLOWED, OTHER
from lab.process import is_dead
from lab.waiting import wait_until

# Two pieces fit, with room for heads and handshakes. A third does not.
BUDGET, PIECE = 100 * 1024, 40 * 1024
HOST = f"{ALLOWED.name}:{origin.PORT}"
UNDECRYPTED = "undecrypted"

each_form = pytest.mark.parametrize("form", [UNDECRYPTED, *VERSIONS])


def budgeted(form, host=HOST, upload="100KiB"):
    return {"host": host, "upload": upload} | ({} if form == UNDECRYPTED else {"inspect": True})


def post(sandbox, form, name=ALLOWED.name):
    """Sends a piece on a new connection, and says whether it was taken."""
    try:
        client = https.connect(sandbox, HTTP1 if form == UNDECRYPTED else form, name, origin.PORT)
    except (ConnectionError, ssl.SSLError):
        return False
    with client:
        assert https.is_decrypted(client.socket) == (form != UNDECRYPTED)
        return client.fetch("POST", body=b"x" * PIECE).status == 200


def received(server):
    return sum(len(request.body) for request in server.finished())


@each_form
def test_a_budget_is_shared_by_every_connection(fwctl, internet, form):
    server = Origin(internet)
    other = budgeted(form, f"{OTHER.name}:{origin.PORT}")
    sandbox = fwctl.sandbox(policy=allowing(budgeted(form), other))
    assert [post(sandbox, form) for _ in range(4)] == [True, True, False, False]
    assert received(server) <= BUDGET
    sandbox.log.wait_for(host=ALLOWED.name, verdict="deny", reason="upload-budget")
    sandbox.process.wait_for_stderr("upload")
    assert post(sandbox, form, OTHER.name)


@each_form
def test_the_names_under_a_wildcard_share_its_budget(fwctl, internet, form):
    Origin(internet)
    sandbox = fwctl.sandbox(policy=allowing(budgeted(form, f"*.wild.example:{origin.PORT}")))
    assert [post(sandbox, form, f"{label}.wild.example") for label in "abc"] == [True, True, False]


@pytest.mark.parametrize("tunnel", [False, True], ids=["transparent", "connect"])
def test_connections_that_send_at_once_cannot_pass_the_budget(fwctl, internet, tunnel):
    server = internet.serve(servers.capture)
    rule = budgeted(UNDECRYPTED, f"{ALLOWED.name}:{server.port}", "3MiB")
    sandbox = fwctl.sandbox(policy=allowing(rule))
    address, = wire.resolve(sandbox, ALLOWED.name)
    clients = [wire.tunnel(sandbox, ALLOWED.name, server.port)[0] if tunnel
               else wire.connect(sandbox, address, server.port) for _ in range(4)]
    wait_until(lambda: len(server.visits) == len(clients), "every connection to be made")
    for client in clients * 4:
        wire.offer(client, b"x" * (1 << 20))
    assert all(map(wire.has_ended, clients))

    closes = sandbox.log.wait_for_many(len(clients), event="close")
    assert 2 << 20 < sum(record["bytes_out"] for record in closes) <= 3 << 20
    assert 0 < len(server.received()) <= 3 << 20
    sandbox.log.wait_for(verdict="deny", reason="upload-budget")


def test_an_address_rule_has_a_budget_too(fwctl, internet):
    server = internet.serve(servers.echo)
    rule = budgeted(UNDECRYPTED, f"{ALLOWED.ipv4}:{server.port}", "1KiB")
    client = wire.connect(fwctl.sandbox(policy=allowing(rule)), ALLOWED.ipv4, server.port)
    assert wire.echoes(client, b"x" * 1024)
    client.sendall(b"x")
    assert wire.has_ended(client)


def test_an_address_rule_does_not_lift_a_names_budget(fwctl, internet):
    Origin(internet)
    sandbox = fwctl.sandbox(policy=allowing(budgeted(UNDECRYPTED), f"{ALLOWED.ipv4}:{origin.PORT}"))
    assert [post(sandbox, UNDECRYPTED) for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_request_that_cannot_fit_is_refused_and_costs_nothing(fwctl, internet, version):
    server = Origin(internet)
    sandbox = fwctl.sandbox(policy=allowing(budgeted(version)))
    with https.connect(sandbox, version, port=origin.PORT) as client:
        length = f"content-length: {BUDGET + 1}"
        if version == HTTP1:
            response = client.fetch("POST", "/", length)
        else:
            response = client.response(client.start(client.head("POST", "/", length), end=False))
    assert response.status == 403 and "upload" in response.body
    sandbox.log.wait_for(event="request", reason="upload-budget")
    assert server.server.visits == []
    assert [post(sandbox, version) for _ in range(2)] == [True, True]


@pytest.mark.parametrize("flag", ["--http1.1", "--http2"])
@pytest.mark.parametrize("far", VERSIONS)
def test_a_body_of_unknown_length_is_cut(fwctl, internet, flag, far):
    server = Origin(internet, far)
    sandbox = fwctl.sandbox(policy=allowing(budgeted(HTTP2)))
    curl = ["curl", "-fsS", flag, "--header", "Expect:", "--upload-file", "-", f"https://{HOST}/a"]
    sandbox.run(*curl, input="x" * PIECE).check()
    assert sandbox.run(*curl, input="x" * (10 * BUDGET)).status != 0
    sandbox.log.wait_for(verdict="deny", reason="upload-budget")
    assert received(server) <= BUDGET
    assert [request.is_whole for request in server.requests].count(True) == 1


def test_a_denial_is_not_written_into_a_response_that_has_begun(fwctl, internet):
    def answer_early(connection):
        servers.read_head(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\nbegun")
        servers.capture(connection)

    internet.serve(answer_early, port=8080)
    host = f"{ALLOWED.name}:8080"
    sandbox = fwctl.sandbox(policy=allowing(budgeted(UNDECRYPTED, host, "1KiB")))
    client = wire.connect(sandbox, ALLOWED.ipv4, 8080)
    client.sendall(wire.request(host, "Transfer-Encoding: chunked", method="POST"))
    assert servers.read_head(client) and wire.read(client, 5) == b"begun"
    client.sendall(b"800\r\n" + b"x" * 0x800)
    assert servers.capture(client) == b""


@pytest.mark.parametrize("version", VERSIONS)
def test_heads_are_counted(fwctl, internet, version):
    server = Origin(internet, HTTP2)
    sandbox = fwctl.sandbox(policy=allowing(budgeted(version, upload="10KiB")))
    with https.connect(sandbox, version, port=origin.PORT) as client:
        statuses = [client.fetch("GET", "/?" + "q" * 2000, "x-note: " + "n" * 2000).status
                    for _ in range(3)]
    assert statuses == [200, 200, 403]
    assert len(server.finished()) == 2


def test_plain_http_and_tls_draw_on_one_budget(fwctl, internet):
    sandbox = fwctl.sandbox(policy=allowing(budgeted(UNDECRYPTED, ALLOWED.name)))

    def put(scheme, name):
        return sandbox.run("curl", "-fsS", "-X", "PUT", "--data-binary", "@-",
                           f"{scheme}://{ALLOWED.name}/files/{name}", input="x" * PIECE).status == 0

    assert [put("http", "a"), put("https", "b"), put("http", "c")] == [True, True, False]
    assert sorted(path.name for path in internet.web.files.iterdir()) == ["a", "b"]


@pytest.mark.parametrize("inspect", [False, True], ids=["undecrypted", "decrypted"])
def test_a_download_costs_nothing(fwctl, internet, inspect):
    (internet.web.files / "large").write_bytes(b"x" * (50 * BUDGET))
    rule = budgeted(HTTP2 if inspect else UNDECRYPTED, ALLOWED.name)
    result = fwctl.run("--", "curl", "-fsS", f"https://{ALLOWED.name}/files/large",
                       policy=allowing(rule))
    assert len(result.check().stdout) == 50 * BUDGET


def test_a_websocket_draws_on_the_budget(fwctl):
    sandbox = fwctl.sandbox(policy=allowing(budgeted(HTTP1, ALLOWED.name, "2KiB")))
    with https.connect(sandbox, HTTP1) as client:
        assert wire.exchange(client.socket, wire.request(
            ALLOWED.name, "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13",
            "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==", target="/websocket")).status == 101
        echoes = []
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            while len(echoes) < 100 and all(echoes):
                client.socket.sendall(b"\x81\xe4\0\0\0\0" + b"x" * 100)
                echoes.append(wire.read(client.socket, 102))
    assert set(echoes) - {b""} == {b"\x81\x64" + b"x" * 100}
    assert 10 < len(echoes) < 20
    sandbox.log.wait_for(verdict="deny", reason="upload-budget")


@each_form
def test_a_reload_refills_nothing_but_may_raise_the_budget(fences, internet, form):
    Origin(internet)
    fence = fences.make("run").allow(budgeted(form)).start()
    assert [post(fence.place, form) for _ in range(2)] == [True, True]
    fence.allow(OTHER.name).reload().check()
    fence.allow(OTHER.name, budgeted(form)).reload().check()
    assert not post(fence.place, form)

    fence.allow(budgeted(form, upload="150KiB")).reload().check()
    assert [post(fence.place, form) for _ in range(2)] == [True, False]


def test_a_new_budget_binds_a_connection_that_is_open(fences, internet):
    server = internet.serve(servers.capture)
    rule = f"{ALLOWED.ipv4}:{server.port}"
    fence = fences.make("run").allow(rule).start()
    client = wire.connect(fence, ALLOWED.ipv4, server.port)
    wait_until(lambda: server.visits, "the connection to be made")
    fence.allow(budgeted(UNDECRYPTED, rule)).reload().check()
    wire.offer(client, b"x" * (10 * BUDGET))
    assert len(server.received()) <= BUDGET


@each_form
def test_a_restart_of_the_gate_refills_nothing(fwctl, internet, form):
    Origin(internet)
    fwctl.tolerate(GATE_STOPPED)
    sandbox = fwctl.sandbox(policy=allowing(budgeted(form)))
    assert post(sandbox, form)
    gate = sandbox.process.descendant(GATE)
    gate.kill()
    wait_until(lambda: is_dead(gate), "the gate to die")
    assert [post(sandbox, form) for _ in range(2)] == [True, False]


@each_form
def test_observe_mode_passes_and_logs_what_is_over(fwctl, internet, form):
    Origin(internet)
    sandbox = fwctl.sandbox("--mode", "observe", policy=allowing(budgeted(form)))
    assert all(post(sandbox, form) for _ in range(4))
    sandbox.log.wait_for(verdict="observe", reason="upload-budget")
    assert sandbox.log.records(verdict="deny") == []

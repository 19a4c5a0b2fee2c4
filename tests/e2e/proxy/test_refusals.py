"""The rarer denials: clients that speak wrongly, stall, or hide a name behind an address rule."""

import ssl

import pytest
from hyperframe.frame import HeadersFrame

from lab import hello, https, origin, servers, wire
from lab.fwctl import allow, allowing
from lab.https import HTTP2, VERSIONS
from lab.origin import Origin
from lab.plan import ALLOWED, OTHER, endpoint
from lab.waiting import wait_until

HEAD_TIMEOUT = 30
MOST_QUESTIONS = 64

INSPECTED = {"host": endpoint(ALLOWED.name, origin.PORT), "inspect": True}
WHOLE_NETWORK = "203.0.113.0/24"


def assert_denied(sandbox, reason, words):
    sandbox.log.wait_for(verdict="deny", reason=reason)
    wait_until(lambda: words in sandbox.process.stderr, lambda: f"{words!r} from {sandbox.process}")


def fetch(sandbox, version=HTTP2, *fields):
    with https.connect(sandbox, version, port=origin.PORT) as client:
        return client.fetch("GET", "/", *fields).status


@pytest.mark.parametrize("data, reason, words", [
    (hello.for_name(ALLOWED.name), "protocol", "its URL starts with http://"),
    (wire.request(ALLOWED.name), "malformed", "must have a whole URL"),
    (wire.request(ALLOWED.name, target=f"https://{ALLOWED.name}/"), "protocol", "with CONNECT"),
    (b"\0\1\2\3", "malformed", "it is not an HTTP request"),
], ids=["tls", "bare-path", "https-url", "not-http"])
def test_a_client_that_mistakes_the_proxy_is_told_how(fwctl, host, data, reason, words):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    with wire.connect(sandbox, *sandbox.proxy) as client:
        client.sendall(data)
        assert_denied(sandbox, reason, words)
    assert host.packets.all() == []

    with wire.connect(sandbox, *sandbox.proxy) as client:
        proper = wire.request(ALLOWED.name, target=f"http://{ALLOWED.name}/")
        assert wire.exchange(client, proper).status == 200


def test_an_http_tunnel_that_stays_silent_is_never_dialled(fwctl, host, clock):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name), env=clock.env)
    client, response = wire.tunnel(sandbox, ALLOWED.name, 80)
    assert response.status == 200
    clock.advance(sandbox, HEAD_TIMEOUT + 1)
    assert wire.has_ended(client)
    sandbox.log.wait_for(event="connect", host=ALLOWED.name, verdict="deny", reason="no-name")
    assert host.packets.except_dns() == []


def test_a_later_request_has_a_time_limit_but_the_pause_before_it_has_none(fwctl, clock):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name), env=clock.env)
    client, request = wire.connect(sandbox, ALLOWED.ipv4, 80), wire.request(ALLOWED.name)
    for _ in range(2):
        assert wire.exchange(client, request).status == 200
        clock.advance(sandbox, HEAD_TIMEOUT + 1)
    client.sendall(request[:-2])
    clock.advance(sandbox, HEAD_TIMEOUT + 1)
    assert wire.read_response(client).status == 403
    assert_denied(sandbox, "malformed", "its HTTP request was never finished")


def test_a_client_that_distrusts_the_authority_is_told_to_trust_it(fwctl, internet):
    server, sandbox = Origin(internet), fwctl.sandbox(policy=allowing(INSPECTED))
    context = ssl.create_default_context(cafile=internet.authority.certificate)
    with pytest.raises(ssl.SSLCertVerificationError):
        context.wrap_socket(wire.connect(sandbox, ALLOWED.ipv4, origin.PORT),
                            server_hostname=ALLOWED.name)
    assert_denied(sandbox, "protocol", "have the client trust fwctl's authority")
    assert server.server.visits == []
    assert fetch(sandbox) == 200


def test_choosing_http2_and_speaking_http1_is_refused(fwctl, internet):
    server, sandbox = Origin(internet), fwctl.sandbox(policy=allowing(INSPECTED))
    with https.secure(sandbox, HTTP2, port=origin.PORT) as client:
        client.sendall(wire.request(INSPECTED["host"]))
        assert_denied(sandbox, "malformed", "its HTTP/2 is malformed")
    assert server.server.visits == []
    assert fetch(sandbox) == 200


def test_an_http2_head_has_a_time_limit(fwctl, internet, clock):
    server, sandbox = Origin(internet), fwctl.sandbox(policy=allowing(INSPECTED), env=clock.env)
    with https.connect(sandbox, HTTP2, port=origin.PORT) as client:
        assert client.fetch().status == 200
        clock.advance(sandbox, HEAD_TIMEOUT + 1)
        assert sandbox.log.records(verdict="deny", reason="malformed") == []
        method_get = b"\x82"
        client.offer(HeadersFrame(3, method_get).serialize())
        clock.advance(sandbox, HEAD_TIMEOUT + 1)
        client.read_until(lambda: client.goaway)
        assert client.goaway
    assert_denied(sandbox, "malformed", "its HTTP/2 request was never finished")
    assert len(server.requests) == 1


@pytest.mark.parametrize("kibibytes, status", [(60, 200), (70, None)])
def test_an_http2_head_has_a_size_limit(fwctl, internet, kibibytes, status):
    server, sandbox = Origin(internet, HTTP2), fwctl.sandbox(policy=allowing(INSPECTED))
    with https.connect(sandbox, HTTP2, port=origin.PORT) as client:
        # HPACK sends a repeated field as one byte, so this fits a frame.
        assert client.fetch("GET", "/", *[f"x-note: {'a' * 1014}"] * kibibytes).status == status
    assert len(server.requests) == (status == 200)
    if not status:
        sandbox.log.wait_for(verdict="deny", reason="malformed")


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("field", ["forwarded", "x-forwarded-host", "x-host"])
def test_a_secret_does_not_go_with_a_field_that_names_another_host(fwctl, internet, version, field):
    server = Origin(internet)
    policy = allowing(INSPECTED["host"], secrets=[{"env": "KEY", "hosts": [ALLOWED.name]}])
    sandbox = fwctl.sandbox(policy=policy, env={"KEY": "lab-value-4f1c9a7e52d8"})
    bearer = f"authorization: Bearer {sandbox.environment['KEY']}"
    assert fetch(sandbox, version, bearer, f"{field}: {OTHER.name}") == 403
    assert_denied(sandbox, "name-mismatch", f"{field}, which could send a secret on to another")
    assert server.server.visits == []
    assert fetch(sandbox, version, bearer) == 200


def beside_an_address_rule(fwctl, rule, port, **options):
    return fwctl.sandbox(policy=allowing(rule, f"{WHOLE_NETWORK}:{port}"), **options)


@pytest.mark.parametrize("is_looked_up", [False, True], ids=["unseen", "looked-up"])
@pytest.mark.parametrize("data", [hello.records(hello.message()), b"\0\1\2\3", b"GET / HTTP/9\n\n"],
                         ids=["nameless-hello", "raw", "bad-request"])
def test_hiding_the_name_does_not_lift_its_rule(fwctl, internet, data, is_looked_up):
    server = internet.serve(servers.echo, port=origin.PORT)
    sandbox = beside_an_address_rule(fwctl, INSPECTED, origin.PORT)
    if is_looked_up:
        assert wire.resolve(sandbox, ALLOWED.name)
    wire.connect(sandbox, ALLOWED.ipv4, origin.PORT).sendall(data)
    assert_denied(sandbox, "no-name", "belongs to a host whose rules are stricter")
    assert wire.echoes(wire.connect(sandbox, OTHER.ipv4, origin.PORT), data)
    assert server.visits == [OTHER.ipv4]


def test_silence_does_not_lift_it_either(fwctl, host, clock):
    sandbox = beside_an_address_rule(fwctl, INSPECTED, origin.PORT, env=clock.env)
    client = wire.connect(sandbox, ALLOWED.ipv4, origin.PORT)
    clock.advance(sandbox, HEAD_TIMEOUT + 1)
    assert wire.has_ended(client)
    sandbox.log.wait_for(event="connect", verdict="deny", reason="no-name")
    assert host.packets.except_dns() == []


def test_raw_tcp_to_an_address_draws_on_the_budget_of_its_name(fwctl, internet):
    port = internet.serve(servers.echo).port
    rule = {"host": endpoint(ALLOWED.name, port), "upload": "1KiB"}
    sandbox = beside_an_address_rule(fwctl, rule, port)
    assert wire.echoes(wire.connect(sandbox, OTHER.ipv4, port), bytes(2048))
    client = wire.connect(sandbox, ALLOWED.ipv4, port)
    assert wire.echoes(client, bytes(1024))
    client.sendall(b"x")
    assert wire.has_ended(client)
    sandbox.log.wait_for(host=ALLOWED.name, verdict="deny", reason="upload-budget")


def hold(sandbox, name):
    client = wire.connect(sandbox, ALLOWED.ipv4, 80)
    client.sendall(wire.request(name))
    return client


def test_a_connection_that_still_waits_for_approval_at_the_end_is_denied(fwctl, host):
    sandbox = fwctl.sandbox("--mode", "ask")
    hold(sandbox, OTHER.name)
    wait_until(lambda: "waiting for approval" in sandbox.run(
        "cat", sandbox.environment["FWCTL_DENIALS"]).stdout, "the question")
    assert "nobody approved it" in sandbox.stop().stderr
    assert sandbox.log.records(event="connect", host=OTHER.name, verdict="deny")
    assert host.packets.all() == []


def test_past_the_most_questions_a_host_is_denied_without_asking(fwctl, host):
    sandbox = fwctl.sandbox("--mode", "ask")
    for number in range(MOST_QUESTIONS):
        hold(sandbox, f"host{number}.example")
    wait_until(lambda: sandbox.run("cat", sandbox.environment["FWCTL_DENIALS"]).stdout.count(
        "waiting for approval") == MOST_QUESTIONS, "the questions")
    assert wire.read_response(hold(sandbox, OTHER.name)).status == 403
    assert {record["host"] for record in sandbox.log.records(verdict="deny")} == {OTHER.name}
    assert host.packets.all() == []

"""Nothing passes `serve` without a good token, and each client has its own rules and budgets."""

import base64
import contextlib
import hashlib
import hmac
import json
import socket
import ssl
import time

import jwt
import pytest

from lab import https, origin, servers, socks, wire
from lab.fwctl import allowing
from lab.origin import Origin
from lab.plan import ALLOWED, DENIED, INTRANET, OTHER
from lab.serve import (DENIED_BY_POLICY, PASSED, UNAUTHENTICATED, WAYS, Issuer, as_password,
                       by_connect, opened, outcome, plain_request, tunnel)
from lab.waiting import wait_until

pytest_plugins = ["lab.serve"]

STRANGERS_MAX = 4096


def encoded(data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def bad_tokens(issuer, stranger):
    now = int(time.time())
    header, claims, signature = issuer.token().split(".")
    wanted = {"sub": "agent-2", "exp": now + 3600}
    unsigned, symmetric = (f"{encoded({'alg': name})}.{claims}" for name in ("none", "HS256"))
    mac = hmac.digest(issuer.public.read_bytes(), symmetric.encode(), hashlib.sha512)
    return {
        "missing": None,
        "no JWT": "password",
        "expired": issuer.token(exp=now - 1),
        "no expiry": issuer.token(exp=None),
        "not valid yet": issuer.token(nbf=now + 1800),
        "no name": issuer.token(None),
        "a name that would break a line": issuer.token("a\nb"),
        "for another audience": issuer.token(aud="billing"),
        "altered claims": f"{header}.{encoded(wanted)}.{signature}",
        "altered signature": f"{header}.{claims}.{'AB'[signature[0] == 'A']}{signature[1:]}",
        "cut short": f"{header}.{claims}.{signature[:-2]}",
        "signed by another": stranger.token(),
        "alg none": jwt.encode(wanted, None, "none"),
        "alg none, with a signature": f"{unsigned}.{signature}",
        "the public key as an HMAC key": f"{symmetric}.{encoded(mac)}",
    }


@pytest.fixture
def echo(internet):
    """The host and port of an echo server."""
    return ALLOWED.name, internet.serve(servers.echo).port


def rule_for(target):
    return "{}:{}".format(*target)


def test_a_bad_token_is_refused_and_recorded(proxies, host):
    serve, issuer = proxies.signed(allowing(ALLOWED.name)), proxies.issuer
    assert outcome(serve, DENIED.name, issuer.token()) == DENIED_BY_POLICY
    tokens = bad_tokens(issuer, Issuer(host, "stranger"))
    for count, (fault, token) in enumerate(tokens.items(), 1):
        assert outcome(serve, ALLOWED.name, token) == UNAUTHENTICATED, fault
        records = serve.log.records(event="connect", verdict="deny", reason="unauthenticated")
        assert len(records) == count * len(WAYS), fault
        assert {record["client"] for record in records[-len(WAYS):]} == {
            "agent-1" if fault in ("expired", "not valid yet") else "127.0.0.1"}, fault
    assert host.packets.all() == []
    assert outcome(serve, ALLOWED.name, issuer.token()) == PASSED


def test_a_407_asks_for_a_password_and_tells_nothing_of_the_policy(proxies):
    serve = proxies.signed(allowing(ALLOWED.name))
    for name in (ALLOWED.name, DENIED.name):
        response = tunnel(serve, name, 443, None)[1]
        assert response.status == 407
        assert response.headers["Proxy-Authenticate"].startswith("Basic ")
        assert "no token" in response.body and "allow" not in response.body.replace(name, "")


def test_a_token_may_have_the_optional_claims(proxies):
    serve = proxies.signed(allowing(ALLOWED.name))
    for claims in ({"aud": "fwctl"}, {"aud": ["billing", "fwctl"]}, {"nbf": int(time.time())},
                   {"exp": time.time() + 60.5}, {"iss": "lab", "team": {"id": 7}}):
        assert by_connect(serve, ALLOWED.name, proxies.issuer.token(**claims)) == PASSED, claims


def test_a_token_from_the_token_command_passes(proxies, fwctl):
    serve = proxies.signed(allowing(roles={"ci": {"allow": [ALLOWED.name]}}))
    token = fwctl("token", "--key", proxies.issuer.private, "--name", "job-1", "--role", "ci")
    assert outcome(serve, ALLOWED.name, token.check().stdout.strip()) == PASSED


def test_every_record_names_the_client(proxies):
    serve = proxies.signed(allowing(ALLOWED.name))
    token = proxies.issuer.token("agent-7", role="ci")
    assert outcome(serve, ALLOWED.name, token) == PASSED
    assert outcome(serve, DENIED.name, token) == DENIED_BY_POLICY
    serve.stop()
    records = [record for record in serve.log.records()
               if record["event"] not in ("start", "end", "seal")]
    assert {record["event"] for record in records} >= {"connect", "request", "close"}
    for record in records:
        assert (record.get("client"), record.get("role")) == ("agent-7", "ci"), record
    assert {record["source"] for record in serve.log.records(event="connect")} == {"127.0.0.1"}


def test_a_token_reaches_neither_the_origin_nor_the_log(proxies, internet):
    server = internet.serve(servers.capture_http, port=8080)
    serve = proxies.signed(allowing(f"{ALLOWED.name}:8080"))
    good, expired = proxies.issuer.token(), proxies.issuer.token(exp=1)
    for token, status in [(good, 200), (expired, 407)]:
        with wire.connect(serve, *serve.proxy) as client:
            response = wire.exchange(client, plain_request(f"{ALLOWED.name}:8080", token))
            assert response.status == status
    process = serve.stop()
    received = server.received().decode()
    assert received.count("GET / HTTP/1.1") == 1
    for text in (received, serve.log.path.read_text(), process.stdout, process.stderr):
        for token in (good, expired):
            assert token.split(".")[2] not in text and as_password(token)[6:] not in text


def test_each_request_on_a_connection_is_its_own_tokens(proxies, internet):
    serve = proxies.signed(allowing(ALLOWED.name))
    with wire.connect(serve, *serve.proxy) as client:
        tokens = [proxies.issuer.token("first"), proxies.issuer.token("second"), None]
        assert [wire.exchange(client, plain_request(ALLOWED.name, token)).status
                for token in tokens] == [200, 200, 407]
    assert [record["client"] for record in serve.log.records(event="request", verdict="allow")
            ] == ["first", "second"]
    assert [record["client"] for record in serve.log.wait_for_many(2, event="close")
            ] == ["first", "second"]


def test_a_role_does_not_outlast_its_request(proxies):
    serve = proxies.signed(allowing(roles={"ci": {"allow": [ALLOWED.name]}}))
    with wire.connect(serve, *serve.proxy) as client:
        assert [wire.exchange(client, plain_request(ALLOWED.name, token)).status for token in (
            proxies.issuer.token(role="ci"), proxies.issuer.token())] == [200, 403]


@pytest.mark.parametrize("role, reached", [
    (None, [ALLOWED]), ("unlisted", [ALLOWED]), ("CI", [ALLOWED]), ("ci", [ALLOWED, OTHER]),
    ("intern", []),
])
def test_a_role_adds_its_rules(proxies, host, role, reached):
    roles = {"ci": {"allow": [OTHER.name, DENIED.name]}, "intern": {"deny": [ALLOWED.name]}}
    serve = proxies.signed(allowing(ALLOWED.name, roles=roles), "--deny", DENIED.name)
    for site in (ALLOWED, OTHER, DENIED):
        assert outcome(serve, site.name, proxies.issuer.token(role=role)) == (
            PASSED if site in reached else DENIED_BY_POLICY), site
        assert bool(host.packets.to(*site.addresses)) == (site in reached)


def test_a_reload_revokes_a_name_and_cuts_its_connections(proxies, echo):
    policy = allowing(ALLOWED.name, rule_for(echo))
    serve = proxies.signed(policy)
    lost, kept = proxies.issuer.token("lost"), proxies.issuer.token("kept")
    with opened(serve, *echo, lost) as cut, opened(serve, *echo, kept) as spared:
        assert wire.echoes(cut)
        serve.reload(policy | {"revoked": ["lost"]})
        assert wire.has_ended(cut) and wire.echoes(spared)
    assert outcome(serve, ALLOWED.name, lost) == UNAUTHENTICATED
    serve.log.wait_for(client="lost", reason="unauthenticated")
    assert outcome(serve, ALLOWED.name, kept) == PASSED

    serve.reload(policy)
    assert outcome(serve, ALLOWED.name, lost) == PASSED


def test_a_reload_cuts_what_a_role_has_lost(proxies, echo):
    rules = {"allow": [rule_for(echo)]}
    serve = proxies.signed(allowing(roles={"ci": rules, "dev": rules}))
    with (opened(serve, *echo, proxies.issuer.token(role="ci")) as cut,
          opened(serve, *echo, proxies.issuer.token(role="dev")) as spared):
        serve.reload(allowing(roles={"dev": rules}))
        assert wire.has_ended(cut) and wire.echoes(spared)


def test_keys_are_rotated_with_no_restart(proxies, host, echo):
    old, new = Issuer(host, "old"), Issuer(host, "new")
    keys = host.put(host.scratch / "keys.pem", old.public.read_text())
    serve = proxies.make(allowing(ALLOWED.name, rule_for(echo)), "--token-key", keys).start()
    tokens = old.token(), new.token()

    def outcomes(*issuers):
        keys.write_text("".join(issuer.public.read_text() for issuer in issuers))
        serve.reload()
        return [outcome(serve, ALLOWED.name, token) for token in tokens]

    assert outcomes(old) == [PASSED, UNAUTHENTICATED]
    assert outcomes(old, new) == [PASSED, PASSED]
    with opened(serve, *echo, tokens[0]) as cut, opened(serve, *echo, tokens[1]) as spared:
        assert outcomes(new) == [UNAUTHENTICATED, PASSED]
        assert wire.has_ended(cut) and wire.echoes(spared)
    serve.log.wait_for(event="close", error="its token is not signed by a key that this proxy has")
    [old_id] = serve.log.wait_for(event="start")["token_keys"]
    added, removed = serve.log.wait_for_many(2, event="policy", keys_changed=True)
    assert added["token_keys"] == [old_id, *removed["token_keys"]]
    assert len(serve.log.records(event="policy")) == 2


@pytest.mark.parametrize("sent", [b"\0\0\0\0", wire.request(
    DENIED.name, "Content-Length: 1", "Content-Length: 2", target=f"http://{DENIED.name}/")])
def test_a_malformed_request_is_not_put_down_to_the_client_before_it(proxies, sent):
    serve = proxies.signed(allowing(ALLOWED.name))
    with wire.connect(serve, *serve.proxy) as client:
        assert wire.exchange(client, plain_request(ALLOWED.name, proxies.issuer.token())
                             ).status == 200
        assert wire.exchange(client, sent).status == 403
    assert serve.log.wait_for(reason="malformed")["client"] == "127.0.0.1"
    assert serve.log.wait_for(event="close")["client"] == "agent-1"


def test_each_key_flag_adds_a_key(proxies, host):
    second = Issuer(host, "second")
    serve = proxies.signed(allowing(ALLOWED.name), "--token-key", second.public)
    for issuer in (proxies.issuer, second):
        assert by_connect(serve, ALLOWED.name, issuer.token()) == PASSED


def test_an_emptied_key_file_does_not_open_the_proxy(proxies, fwctl):
    serve = proxies.signed(allowing(ALLOWED.name))
    proxies.issuer.public.write_text("")
    assert fwctl("reload", serve.name).status != 0
    assert outcome(serve, ALLOWED.name) == UNAUTHENTICATED
    assert outcome(serve, ALLOWED.name, proxies.issuer.token()) == PASSED


def inspected_client(serve, authority, version, token, port=443):
    context = ssl.create_default_context(cafile=authority)
    context.set_alpn_protocols([version])
    secured = context.wrap_socket(opened(serve, ALLOWED.name, port, token),
                                  server_hostname=ALLOWED.name)
    kind = https.Http2 if version == https.HTTP2 else https.Http1
    return kind(secured, f"{ALLOWED.name}:{port}")


@pytest.mark.parametrize("version", https.VERSIONS)
def test_a_roles_request_rules_hold_until_its_client_is_revoked(proxies, host, internet, version):
    authority = host.scratch / "ca.pem"
    policy = allowing(roles={role: {"allow": [{"host": ALLOWED.name, "paths": [f"/{role}"]}]}
                             for role in ("ci", "dev")})
    serve = proxies.signed(policy, "--ca-export", authority)
    with inspected_client(serve, authority, version, proxies.issuer.token(role="ci")) as client:
        assert [client.fetch("GET", path).status for path in ("/ci", "/dev")] == [200, 403]
    with inspected_client(serve, authority, version, proxies.issuer.token(role="dev")) as client:
        assert client.fetch("GET", "/dev").status == 200
        serve.reload(policy | {"revoked": ["agent-1"]})
        assert client.fetch("GET", "/dev").status in (None, 403)
    serve.stop()
    assert [request["uri"] for request in internet.web.requests()] == ["/ci", "/dev"]
    assert [record["role"] for record in serve.log.records(event="request", verdict="allow")
            ] == ["ci", "dev"]


@pytest.mark.parametrize("version", https.VERSIONS)
def test_revoking_cuts_an_inspected_request_that_is_under_way(proxies, host, internet, version):
    server, authority = Origin(internet, answer=lambda _: None), host.scratch / "ca.pem"
    policy = allowing({"host": f"{ALLOWED.name}:{origin.PORT}", "inspect": True})
    serve = proxies.signed(policy, "--ca-export", authority)
    with inspected_client(serve, authority, version, proxies.issuer.token(), origin.PORT) as client:
        client.ask("/")
        wait_until(lambda: server.requests, "the request to arrive")
        serve.reload(policy | {"revoked": ["agent-1"]})
        assert len(server.finished()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("version", https.VERSIONS)
def test_expiry_stops_new_connections_and_inspected_requests_only(proxies, host, echo, version):
    authority = host.scratch / "ca.pem"
    serve = proxies.signed(allowing(OTHER.name, rule_for(echo),
                                    {"host": ALLOWED.name, "inspect": True}),
                           "--ca-export", authority)
    expiry = int(time.time()) + 4
    token = proxies.issuer.token(exp=expiry)
    with (opened(serve, *echo, token) as raw,
          inspected_client(serve, authority, version, token) as inspected):
        assert inspected.fetch("GET", "/").status == 200
        wait_until(lambda: time.time() > expiry + 1, "the token to expire", interval=0.1)
        assert by_connect(serve, OTHER.name, token) == UNAUTHENTICATED
        assert inspected.fetch("GET", "/").status == 403
        serve.reload()
        assert wire.echoes(raw)
    serve.log.wait_for(event="request", client="agent-1", reason="unauthenticated")


def test_the_connection_limit_is_for_each_client(proxies, echo):
    serve = proxies.signed(allowing(rule_for(echo), limits={"connections": 3}))
    greedy, other = proxies.issuer.token("greedy"), proxies.issuer.token("other")
    held = [opened(serve, *echo, greedy) for _ in range(3)]
    assert tunnel(serve, *echo, proxies.issuer.token("greedy", jti="new"))[1].status == 403
    assert socks.tunnel(serve, *echo, greedy)[1] != socks.SUCCEEDED
    serve.log.wait_for_many(2, client="greedy", reason="limit")
    assert all(map(wire.echoes, [opened(serve, *echo, other) for _ in range(3)]))

    held.pop().close()
    wait_until(lambda: tunnel(serve, *echo, greedy)[1].status == 200, "room for one more")


def test_one_client_cannot_take_every_descriptor(proxies, echo, monkeypatch):
    monkeypatch.setattr("lab.fwctl.USUAL_LIMITS", ["/usr/bin/prlimit", "--nofile=1024"])
    serve = proxies.signed(allowing(rule_for(echo)))
    token, held = proxies.issuer.token("greedy"), []
    while (attempt := tunnel(serve, *echo, token))[1].status == 200:
        held.append(attempt[0])
    serve.log.wait_for(client="greedy", reason="limit")
    assert 50 < len(held) <= 256
    others = [opened(serve, *echo, proxies.issuer.token("other")) for _ in range(20)]
    assert all(map(wire.echoes, held + others))


def test_the_wildcard_budget_is_for_each_client(proxies, internet):
    serve = proxies.signed({"network": {"allow": ["*.wild.example"],
                                        "wildcard_budget": {"names": 2}}})
    for client in ("a", "b"):
        assert [outcome(serve, f"{client}{number}.wild.example", proxies.issuer.token(client))
                for number in range(3)] == [PASSED, PASSED, DENIED_BY_POLICY]
        serve.log.wait_for(client=client, reason="wildcard-budget")
    assert internet.dns.names() == {f"{label}.wild.example" for label in ("a0", "a1", "b0", "b1")}


def test_the_upload_budget_is_for_each_client(proxies, echo):
    serve = proxies.signed(allowing({"host": rule_for(echo), "upload": "10KiB"}))

    def sends(name):
        client, response = tunnel(serve, *echo, proxies.issuer.token(name))
        with client, contextlib.suppress(ConnectionError):
            return response.status == 200 and wire.echoes(client, bytes(4096))
        return False

    for name in ("a", "b"):
        assert [sends(name) for _ in range(3)] == [True, True, False]
        serve.log.wait_for(client=name, reason="upload-budget")


def test_connections_with_no_token_cannot_crowd_out_those_with_one(proxies, echo):
    serve, token = proxies.signed(allowing(rule_for(echo))), proxies.issuer.token()
    with contextlib.ExitStack() as sockets:
        early = sockets.enter_context(opened(serve, *echo, token))
        silent = [sockets.enter_context(wire.connect(serve, *serve.proxy))
                  for _ in range(STRANGERS_MAX + 1)]
        assert wire.has_ended(silent[0])
        assert wire.echoes(early)
        assert wire.echoes(sockets.enter_context(opened(serve, *echo, token)))


def test_a_flood_of_strangers_does_not_hide_a_clients_denials(proxies):
    server = proxies.signed(allowing(ALLOWED.name))
    token, names = proxies.issuer.token("agent"), [f"probe{n}.example" for n in range(8)]
    for name in names:
        strangers = [wire.connect(server, *server.proxy) for _ in range(300)]
        for number, stranger in enumerate(strangers):
            stranger.sendall(f"CONNECT n{number}.{name}:443 HTTP/1.1\r\n\r\n".encode())
        for stranger in strangers:
            with stranger:
                assert stranger.recv(12) == b"HTTP/1.1 407"
        by_connect(server, name, token)
    assert [record["host"] for record in server.log.records(client="agent")] == names
    wait_until(lambda: names[-1] in server.process.stderr, "the denial to be told")


def test_a_kept_connection_does_not_keep_an_earlier_role(proxies, internet):
    port = internet.serve(servers.capture_http).port
    rule = {"host": INTRANET.name, "ports": [port], "protocol": "http"}
    server = proxies.signed({"roles": {"wide": {"allow": [rule | {"private": True}]},
                                       "narrow": {"allow": [rule]}}})
    client = wire.connect(server, *server.proxy)
    requests = [plain_request(f"{INTRANET.name}:{port}", proxies.issuer.token("agent", role=role))
                for role in ("wide", "narrow")]
    assert [wire.exchange(client, request).status for request in requests] == [200, 403]


def test_an_expired_token_does_not_use_up_its_names_connections(proxies):
    server = proxies.signed(allowing(ALLOWED.name, limits={"connections": 3}))
    expired = proxies.issuer.token("agent", exp=5)
    held = [tunnel(server, ALLOWED.name, 443, expired) for _ in range(3)]
    assert [response.status for _, response in held] == [407] * 3
    assert tunnel(server, ALLOWED.name, 443, proxies.issuer.token("agent"))[1].status == 200


def test_one_client_cannot_take_every_lookup(proxies, host):
    silent = host.socket(socket.AF_INET, socket.SOCK_DGRAM)
    silent.bind(("127.0.0.1", 53))
    host.write("/etc/resolv.conf", "nameserver 127.0.0.1\n")
    server = proxies.signed(allowing("**"))

    def ask(name, token):
        client = wire.connect(server, *server.proxy)
        client.sendall(f"CONNECT {name}:443 HTTP/1.1\r\n"
                       f"Proxy-Authorization: Bearer {token}\r\n\r\n".encode())
        return client

    greedy = proxies.issuer.token("greedy")
    held = [ask(f"n{number}.example", greedy) for number in range(300)]
    server.log.wait_for(client="greedy", verdict="deny", reason="limit")
    held.append(ask(OTHER.name, proxies.issuer.token("modest")))
    server.log.wait_for(event="lookup", client="modest")

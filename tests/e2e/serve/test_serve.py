"""`fwctl serve` is the same gate, for stock clients that are given nothing but its URL."""

import pathlib
import signal
import ssl

import pytest

from lab import forge, hello, origin, servers, socks, wire
from lab.fwctl import GATE, GATE_STOPPED, allowing
from lab.origin import Origin
from lab.plan import ALLOWED, DENIED, INTRANET, NEIGHBOUR, OTHER, TESTER, endpoint
from lab.process import is_dead
from lab.serve import (DENIED_BY_POLICY, PASSED, PORT, UNAUTHENTICATED, by_connect, by_socks5,
                       opened, outcome, tunnel)
from lab.waiting import wait_until
from lab.web import page

pytest_plugins = ["lab.serve"]

HTTPS, HTTP = "https://allowed.example/", "http://allowed.example/"
FETCH = pathlib.Path(__file__).parents[2] / "lab/clients/fetch.py"
PROXY_NAME = "proxy.example"

# The scheme of the proxy's URL, the command, and the `via` of its record.
CLIENTS = {
    "curl": ("http", ["curl", "-fsS", HTTPS], "connect"),
    "curl-plain": ("http", ["curl", "-fsS", HTTP], "http"),
    "curl-socks5": ("socks5h", ["curl", "-fsS", HTTPS], "socks5"),
    "python": ("http", ["python3", "-c", FETCH.read_text(), HTTPS], "connect"),
    "python-plain": ("http", ["python3", "-c", FETCH.read_text(), HTTP], "http"),
}


def through(host, url, *command):
    env = {"PATH": "/usr/bin", "http_proxy": url, "https_proxy": url}
    return host.run(*command, user=TESTER, cwd=host.workspace, env=env)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_needs_only_a_url(proxies, host, client):
    scheme, command, via = CLIENTS[client]
    serve = proxies.signed(allowing(ALLOWED.name))
    assert through(host, serve.url(None, scheme), *command).status != 0
    assert host.packets.all() == []

    url = serve.url(proxies.issuer.token("agent-7"), scheme)
    assert through(host, url, *command).check().stdout == page(ALLOWED.name)
    serve.log.wait_for(event="connect", via=via, client="agent-7", verdict="allow")


@pytest.mark.parametrize("scheme", ["http", "socks5h"])
def test_git_clones(proxies, host, scheme):
    serve = proxies.signed(allowing(ALLOWED.name))
    url = serve.url(proxies.issuer.token(), scheme)
    assert through(host, url, "git", "clone", "https://denied.example/git/project.git").status != 0
    assert host.packets.all() == []
    through(host, url, "git", "clone", f"{HTTPS}git/project.git").check()
    assert (host.workspace / "project/README").read_text() == forge.README


def test_ssh_goes_by_a_proxy_command(proxies, host, internet):
    serve = proxies.signed(allowing(f"{ALLOWED.name}:22"))
    host.put(host.home / ".ssh/id_ed25519", internet.forge.client_key, 0o600)
    host.put(host.home / ".ssh/known_hosts", f"*.example {internet.forge.host_key}")
    host.put(host.home / ".ssh/config", f"ProxyCommand socat - PROXY:127.0.0.1:%h:%p,"
             f"proxyport={PORT},proxyauth=agent:{proxies.issuer.token()}\n")
    assert through(host, "", "git", "clone", "git@denied.example:project.git").status != 0
    assert host.packets.all() == []
    through(host, "", "git", "clone", "git@allowed.example:project.git").check()
    serve.log.wait_for(event="connect", protocol="tcp", port=22, client="agent-1", verdict="allow")


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_on_loopback_it_needs_no_key_and_clients_go_by_their_address(proxies, host, address):
    serve = proxies.make(allowing(ALLOWED.name), address=address).start()
    assert outcome(serve, DENIED.name) == DENIED_BY_POLICY
    assert host.packets.all() == []
    assert outcome(serve, ALLOWED.name) == PASSED
    assert {record["client"] for record in serve.log.records(event="connect")} == {address}


@pytest.mark.parametrize("address", ["0.0.0.0", "::", None])
def test_beyond_loopback_it_needs_a_key_or_leave(proxies, host, address):
    address = address or host.ipv4
    refused = proxies.make(allowing(ALLOWED.name), address=address).spawn().wait()
    assert refused.status == 2
    assert "--token-key" in refused.stderr and "--allow-anonymous" in refused.stderr

    serve = proxies.make(allowing(ALLOWED.name), "--allow-anonymous", address=address).start()
    serve.proxy = host.ipv6 if ":" in address else host.ipv4, PORT
    assert outcome(serve, ALLOWED.name) == PASSED


def test_a_hello_must_name_its_tunnels_host(proxies, host):
    serve = proxies.signed(allowing(ALLOWED.name, NEIGHBOUR.name))
    token = proxies.issuer.token()
    for client in (opened(serve, ALLOWED.name, 443, token),
                   socks.tunnel(serve, ALLOWED.name, 443, token)[0]):
        with client:
            assert wire.handshake(client, hello.for_name(NEIGHBOUR.name)) == "access-denied"
    serve.log.wait_for_many(2, reason="name-mismatch", client="agent-1")
    assert host.packets.except_dns() == []
    assert outcome(serve, NEIGHBOUR.name, token) == PASSED


def test_a_grant_of_a_private_address_holds_for_one_name(proxies, host, internet):
    internet.dns.set(OTHER.name, *INTRANET.addresses)
    serve = proxies.signed(allowing({"host": INTRANET.name, "private": True}, OTHER.name))
    token = proxies.issuer.token()
    assert outcome(serve, INTRANET.name, token) == PASSED
    assert tunnel(serve, INTRANET.ipv4, 443, token)[1].status == 403
    assert outcome(serve, OTHER.name, token) == DENIED_BY_POLICY
    serve.log.wait_for(host=OTHER.name, reason="private-address")


def test_a_socks5_client_must_give_the_name(proxies, host):
    serve, token = proxies.signed(allowing(ALLOWED.name)), proxies.issuer.token()
    assert socks.tunnel(serve, ALLOWED.ipv4, 443, token)[1] == socks.NOT_ALLOWED
    assert host.packets.all() == []
    assert by_socks5(serve, ALLOWED.name, token) == PASSED


def test_its_own_machine_is_not_reached(proxies, host, internet):
    server = host.serve(servers.echo)
    internet.dns.set(OTHER.name, "127.0.0.1", host.ipv4)
    serve = proxies.signed(allowing(f"**:{server.port}"))
    for target in ("localhost", "127.0.0.1", host.ipv4, OTHER.name):
        assert tunnel(serve, target, server.port, proxies.issuer.token())[1].status == 403, target
    assert server.visits == []


def test_it_inspects_and_puts_in_secrets_for_a_client_with_a_token(proxies, host, internet):
    server, authority = Origin(internet), host.scratch / "ca.pem"
    rule = {"host": f"{ALLOWED.name}:{origin.PORT}", "methods": ["GET"]}
    serve = proxies.signed(allowing(rule, secrets=[{"env": "KEY", "hosts": [ALLOWED.name]}]),
                           "--ca-export", authority, env={"KEY": "lab-value-71c0"})
    curl = ["curl", "-fsS", "--cacert", authority, f"https://{ALLOWED.name}:{origin.PORT}/",
            "-H", "Authorization: Bearer fwctl-placeholder-KEY"]
    url = serve.url(proxies.issuer.token())
    assert through(host, serve.url(), *curl).status != 0
    assert through(host, url, *curl, "-dx").status != 0
    assert server.requests == []

    assert through(host, url, *curl).check().stdout == origin.BODY
    assert [request.values("authorization") for request in server.requests] == [
        ["Bearer lab-value-71c0"]]
    assert [(record["client"], record["verdict"]) for record in serve.log.records(event="request")
            ] == [("agent-1", "deny"), ("agent-1", "allow")]


@pytest.fixture
def behind_tls(proxies, host, internet):
    host.write("/etc/hosts", f"127.0.0.1 localhost {PROXY_NAME}\n")
    return proxies.signed(allowing(ALLOWED.name),
                          *proxies.tls_flags(internet.authority, PROXY_NAME))


@pytest.mark.parametrize("site", [HTTP, HTTPS], ids=["http", "https"])
def test_behind_tls_it_takes_nothing_in_the_clear(behind_tls, proxies, host, site):
    url = f"agent:{proxies.issuer.token()}@{PROXY_NAME}:{PORT}"
    assert through(host, f"http://{url}", "curl", "-fsS", site).status != 0
    assert "https://" in behind_tls.log.wait_for(reason="protocol")["detail"]
    assert host.packets.all() == []
    assert through(host, f"https://{url}", "curl", "-fsS", site).stdout == page(ALLOWED.name)


@pytest.mark.parametrize("site", [HTTP, HTTPS], ids=["http", "https"])
def test_large_bodies_pass_whole_behind_tls(behind_tls, proxies, host, site):
    content = bytes(range(251)) * 40_000
    host.put("sent", content)
    url = f"https://agent:{proxies.issuer.token()}@{PROXY_NAME}:{PORT}"
    through(host, url, "curl", "-fsS", "-T", "sent", f"{site}files/large").check()
    through(host, url, "curl", "-fsS", "-o", "received", f"{site}files/large").check()
    assert (host.workspace / "received").read_bytes() == content


def test_socks5_works_behind_tls(behind_tls, proxies, host, internet):
    context = ssl.create_default_context(cafile=internet.authority.certificate)
    behind_tls.socket = lambda *kind: context.wrap_socket(host.socket(*kind),
                                                          server_hostname=PROXY_NAME)
    assert by_socks5(behind_tls, ALLOWED.name, None) == UNAUTHENTICATED
    assert by_socks5(behind_tls, ALLOWED.name, proxies.issuer.token()) == PASSED


def test_a_file_that_is_no_public_key_is_refused(proxies, host):
    for path in (host.scratch / "absent.pem", host.put("text.pem", "no key\n"),
                 proxies.issuer.private):
        process = proxies.make(allowing(), "--token-key", path).spawn().wait()
        assert process.status != 0 and str(path) in process.stderr, process


def test_metrics_need_a_port_of_their_own(proxies):
    refused = proxies.make(allowing(), "--metrics", f"127.0.0.1:{PORT}").spawn().wait()
    assert refused.status == 2 and "a port of its own" in refused.stderr


def test_a_certificate_needs_its_own_key(proxies, internet):
    first, second = (proxies.tls_flags(internet.authority, name)
                     for name in (PROXY_NAME, OTHER.name))
    lone = proxies.make(allowing(), *first[:2]).spawn().wait()
    assert lone.status == 2 and "--tls-key" in lone.stderr
    mismatched = proxies.make(allowing(), *first[:2], *second[2:]).spawn().wait()
    assert mismatched.status != 0 and "key" in mismatched.stderr


def test_a_port_that_is_taken_is_named(proxies, host):
    host.serve(servers.echo, "127.0.0.1", PORT)
    process = proxies.make(allowing()).spawn().wait()
    assert process.status == 1 and endpoint("127.0.0.1", PORT) in process.stderr


def test_with_watch_an_edit_is_loaded(proxies):
    serve, token = proxies.signed(allowing(ALLOWED.name), "--watch"), proxies.issuer.token()
    serve.write(allowing(OTHER.name))
    serve.log.wait_for(event="policy")
    assert [outcome(serve, name, token) for name in (ALLOWED.name, OTHER.name)] == [
        DENIED_BY_POLICY, PASSED]


def test_a_new_gate_still_asks_for_tokens(proxies, fwctl):
    fwctl.tolerate(GATE_STOPPED)
    serve = proxies.signed(allowing(ALLOWED.name))
    gate = serve.process.descendant(GATE)
    gate.kill()
    wait_until(lambda: is_dead(gate), "the gate to die")
    assert by_connect(serve, ALLOWED.name, None) == UNAUTHENTICATED
    assert by_connect(serve, ALLOWED.name, proxies.issuer.token()) == PASSED


def test_sigterm_lets_open_connections_finish(proxies, fwctl, host, internet):
    server = internet.serve(servers.echo)
    serve = proxies.signed(allowing(f"{ALLOWED.name}:{server.port}"), "--drain-timeout", "1h")
    with opened(serve, ALLOWED.name, server.port, proxies.issuer.token()) as client:
        serve.process.popen.send_signal(signal.SIGTERM)
        wait_until(lambda: not host.accepts(*serve.proxy), "the listener to close")
        assert wire.echoes(client)
    serve.process.check()
    assert [record["event"] for record in serve.log.records()[-2:]] == ["end", "seal"]
    assert "error" not in serve.log.wait_for(event="close")
    fwctl("verify", serve.log.path).check()


def test_a_gate_that_dies_in_a_drain_is_no_clean_end(proxies, fwctl, host, internet):
    fwctl.tolerate(GATE_STOPPED)
    server = internet.serve(servers.echo)
    serve = proxies.signed(allowing(f"{ALLOWED.name}:{server.port}"), "--drain-timeout", "1h")
    with opened(serve, ALLOWED.name, server.port, proxies.issuer.token()):
        serve.process.popen.send_signal(signal.SIGTERM)
        wait_until(lambda: not host.accepts(*serve.proxy), "the listener to close")
        serve.process.descendant(GATE).kill()
        assert serve.process.wait().status == 1
    serve.log.wait_for(event="end", exit_code=1, gate_death="signal 9")
    assert "the gate had died" in fwctl("verify", serve.log.path).stdout


def test_a_drain_has_an_end(proxies, internet):
    server = internet.serve(servers.echo)
    serve = proxies.signed(allowing(f"{ALLOWED.name}:{server.port}"), "--drain-timeout", "100ms")
    with opened(serve, ALLOWED.name, server.port, proxies.issuer.token()) as client:
        serve.stop().check()
        assert wire.has_ended(client)
    assert serve.log.records(event="close", client="agent-1")

"""Behind a company's proxy, with no outside DNS: what the policy allows leaves by it."""

import contextlib
import ipaddress
import json
import os
import pathlib
import tempfile

import pytest

from lab import forge, https, origin, servers, socks, squid, wire
from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.fence import PLACEMENTS
from lab.fwctl import Fwctl, allow, allowing
from lab.haproxy import Balancer
from lab.host import HOSTS, Host
from lab.origin import Origin
from lab.plan import ALLOWED, DENIED, INTRANET, OTHER, RESOLVER
from lab.serve import PORT, Proxies, basic
from lab.squid import BLOCKED, PARENT, Squid
from lab.web import page

STAND_INS = ipaddress.ip_network("198.18.0.0/15")
CURL = ["curl", "-fsS"]
SERVE_PORT, ECHO_PORT = 3129, 7007
VARIABLES = ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]

each_parent = pytest.mark.parametrize("parent", ["squid", "serve", "serve-tls"], indirect=True)


class ServeParent:
    """`fwctl serve` on a host of its own, which a balancer puts at the parent's address."""

    def __init__(self, proxies, host, internet, is_tls):
        policy = {"network": {"deny": [BLOCKED], "allow": [
            "**", *(f"**:{port}" for port in (22, ECHO_PORT, 8080, origin.PORT))]}}
        flags = proxies.tls_flags(internet.authority, PARENT.name) if is_tls else []
        self._serve = proxies.signed(policy, *flags, address=host.ipv4)
        self._scheme = "https" if is_tls else "http"
        self.token = proxies.issuer.token("laptop")

    def url(self, password=None):
        return f"{self._scheme}://agent:{password or self.token}@{PARENT.name}:{SERVE_PORT}"

    def wait_for(self, method, host, port):
        self._serve.log.wait_for(event="connect", via="connect" if method == "CONNECT" else "http",
                                 host=host, port=port, client="laptop", verdict="allow")


@pytest.fixture(scope="module")
def shared_squid(shared_internet, lab_folder):
    with contextlib.closing(Squid(shared_internet, lab_folder / "squid")) as server:
        yield server


@contextlib.contextmanager
def serve_parent(program, internet, lab_folder, is_tls):
    with contextlib.ExitStack() as stack:
        def closed_later(thing):
            return stack.enter_context(contextlib.closing(thing))

        folder = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory(dir=lab_folder)))
        os.chmod(folder, 0o755)
        host = closed_later(Host(internet, folder))
        proxies = closed_later(Proxies(closed_later(Fwctl(program, host)), host))
        parent = ServeParent(proxies, host, internet, is_tls)
        closed_later(Balancer(internet, folder, (PARENT.ipv4, SERVE_PORT),
                              {(host.ipv4, PORT): None}))
        yield parent


@pytest.fixture
def parent(request, host, internet, program, lab_folder):
    """Squid, unless a test says otherwise. The host knows its name, and can resolve no other."""
    host.write("/etc/resolv.conf", "nameserver 127.0.0.1\n")
    host.write("/etc/hosts", f"{HOSTS}{PARENT.ipv4} {PARENT.name}\n")
    kind = getattr(request, "param", "squid")
    if kind == "squid":
        server = request.getfixturevalue("shared_squid")
        server.reset()
        yield server
    else:
        with serve_parent(program, internet, lab_folder, kind == "serve-tls") as server:
            yield server


def behind(url, *rules, **keys):
    return {"network": {"allow": list(rules), "parent": url}, **keys}


def destinations(host):
    return {packet.address for packet in host.packets.all()}


def connect_by_name(place, name, port):
    return wire.connect(place, *wire.resolve(place, name), port)


@each_parent
def test_allowed_names_work_on_every_port_and_denied_ones_never_reach_it(
        fwctl, host, internet, parent):
    internet.serve(servers.speak_first, port=ECHO_PORT)
    sandbox = fwctl.sandbox(*allow(ALLOWED.name, f"{ALLOWED.name}:{ECHO_PORT}"),
                            env={"https_proxy": parent.url()})
    assert passes(sandbox, DENIED.name) == NOWHERE
    assert wire.tunnel(sandbox, ALLOWED.name, 22)[1].status == 403
    assert wire.tunnel(sandbox, ALLOWED.ipv4, 443)[1].status == 403
    assert host.packets.all() == []

    for scheme in ("https", "http"):
        assert sandbox.run(*CURL, f"{scheme}://allowed.example/").stdout == page(ALLOWED.name)
    with connect_by_name(sandbox, ALLOWED.name, ECHO_PORT) as client:
        assert wire.read(client, len(servers.GREETING)) == servers.GREETING
        assert wire.echoes(client)
    for method, port in [("CONNECT", 443), ("GET", 80), ("CONNECT", ECHO_PORT)]:
        parent.wait_for(method, ALLOWED.name, port)
    assert passes(sandbox, ALLOWED.name) == EVERYWHERE
    assert destinations(host) == {PARENT.ipv4}
    assert all(PARENT.name in record["parent"]
               for record in sandbox.log.records(event="connect", verdict="allow"))


@pytest.mark.parametrize("parent", ["squid", "serve"], indirect=True)
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_every_placement_can_have_a_parent(fences, host, parent, placement):
    fence = fences.make(placement)
    fence.write(json.dumps(behind(parent.url(), ALLOWED.name)))
    fence.start()
    assert passes(fence, DENIED.name) == NOWHERE
    assert host.packets.to(PARENT.ipv4) == []
    assert passes(fence, ALLOWED.name) == EVERYWHERE
    parent.wait_for("CONNECT", ALLOWED.name, 443)
    assert destinations(host) == {PARENT.ipv4}


def test_serve_can_have_a_parent(fwctl, host, parent):
    with contextlib.closing(Proxies(fwctl, host)) as proxies:
        serve = proxies.signed(behind(parent.url(), ALLOWED.name))
        curl = [*CURL, "--proxy", serve.url(proxies.issuer.token())]
        assert host.run(*curl, "https://denied.example/").status != 0
        assert host.packets.all() == []
        for scheme, method, port in [("https", "CONNECT", 443), ("http", "GET", 80)]:
            assert host.run(*curl, f"{scheme}://allowed.example/").stdout == page(ALLOWED.name)
            parent.wait_for(method, ALLOWED.name, port)


@each_parent
def test_git_clones_over_ssh_and_https(fwctl, host, internet, parent):
    host.put("key", internet.forge.client_key, 0o600)
    host.put("known_hosts", f"{ALLOWED.name} {internet.forge.host_key}")
    fwctl.run("--", "sh", "-ec", """
        git -c core.sshCommand="ssh -i $PWD/key -o UserKnownHostsFile=$PWD/known_hosts" \
            clone git@allowed.example:project.git by-ssh
        git clone https://allowed.example/git/project.git by-https""",
              policy=behind(parent.url(), ALLOWED.name, f"{ALLOWED.name}:22")).check()
    for folder in ("by-ssh", "by-https"):
        assert (host.workspace / folder / "README").read_text() == forge.README
    assert destinations(host) == {PARENT.ipv4}


@each_parent
def test_an_inspected_host_is_reached_through_it(fwctl, host, internet, parent):
    server = Origin(internet, https.HTTP2)
    rule = {"host": f"{ALLOWED.name}:{origin.PORT}", "methods": ["GET"]}
    secrets = [{"env": "KEY", "hosts": [ALLOWED.name]}]
    sandbox = fwctl.sandbox(policy=behind(parent.url(), rule, secrets=secrets),
                            env={"KEY": "lab-value-71c0"})
    for version in https.VERSIONS:
        with https.connect(sandbox, version, port=origin.PORT) as client:
            response = client.fetch("GET", "/", "authorization: Bearer fwctl-placeholder-KEY")
            assert (response.status, response.body) == (200, origin.BODY)
            assert client.fetch("DELETE", "/").status == 403
    assert [(request.values("authorization"), request.values("proxy-authorization"))
            for request in server.requests] == [(["Bearer lab-value-71c0"], [])] * 2
    assert destinations(host) == {PARENT.ipv4}


@each_parent
def test_the_streams_of_a_client_share_one_tunnel_through_it(fwctl, host, internet, parent):
    server = Origin(internet, https.HTTP2)
    rule = {"host": f"{ALLOWED.name}:{origin.PORT}", "methods": ["GET"]}
    sandbox = fwctl.sandbox(policy=behind(parent.url(), rule))
    with https.connect(sandbox, https.HTTP2, port=origin.PORT) as client:
        streams = [client.ask(f"/{number}") for number in range(10)]
        assert [client.response(stream).body for stream in streams] == [origin.BODY] * 10
    assert (len(server.finished()), len(server.server.visits)) == (10, 1)
    assert destinations(host) == {PARENT.ipv4}


@each_parent
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_large_bodies_pass_whole(fwctl, host, parent, scheme):
    host.put("sent", bytes(range(251)) * 40_000)
    fwctl.run("--", "sh", "-ec", 'curl -fsS -T sent "$0"; curl -fsS "$0" | cmp - sent',
              f"{scheme}://allowed.example/files/large",
              policy=behind(parent.url(), ALLOWED.name)).check()


@each_parent
def test_each_request_on_a_connection_is_checked_and_has_the_password(fwctl, internet, parent):
    sandbox = fwctl.sandbox(policy=behind(parent.url(), ALLOWED.name, OTHER.name))
    with connect_by_name(sandbox, ALLOWED.name, 80) as client:
        for site in (ALLOWED, ALLOWED, OTHER):
            assert wire.exchange(client, wire.request(site.name)).body == page(site.name)
        assert wire.exchange(client, wire.request(DENIED.name)).status == 403
    assert internet.web.requests(host=DENIED.name) == []


def test_a_websocket_goes_by_connect(fwctl, internet, parent):
    internet.serve(servers.websocket_echo, port=8080)
    sandbox = fwctl.sandbox(policy=behind(parent.url(), f"{ALLOWED.name}:8080"))
    with connect_by_name(sandbox, ALLOWED.name, 8080) as client:
        assert wire.exchange(client, wire.request(
            f"{ALLOWED.name}:8080", "Connection: Upgrade", "Upgrade: websocket",
            "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==")).status == 101
        client.sendall(b"\x81\x82\0\0\0\0hi")
        assert wire.read(client, 4) == b"\x81\x02hi"
    parent.wait_for("CONNECT", ALLOWED.name, 8080)


def test_each_name_has_a_stand_in_of_its_own(fwctl, internet, parent):
    server = internet.serve(servers.echo)
    sites = [ALLOWED, OTHER]
    sandbox = fwctl.sandbox(
        policy=behind(parent.url(), *(f"{site.name}:{server.port}" for site in sites)))
    addresses = [wire.resolve(sandbox, site.name)[0] for site in sites]
    for site, address in zip(sites, addresses):
        assert ipaddress.ip_address(address) in STAND_INS
        for client in (wire.connect(sandbox, address, server.port),
                       socks.tunnel(sandbox, address, server.port)[0]):
            assert wire.echoes(client) and server.visits[-1] in site.addresses


def test_the_workload_can_neither_reach_the_parent_nor_read_its_password(fwctl, host, parent):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name), env={"https_proxy": parent.url()})
    with wire.connect(sandbox, PARENT.ipv4, squid.PORT) as client:
        assert wire.exchange(client, wire.request(DENIED.name)).status == 403
    assert wire.tunnel(sandbox, PARENT.name, squid.PORT)[1].status == 403
    assert host.packets.all() == []

    sandbox.run(*CURL, "https://allowed.example/").check()
    process = sandbox.stop()
    sandbox.log.wait_for(event="start", parent=f"http://{PARENT.name}:{squid.PORT}",
                         addresses_vetted=False)
    for text in (sandbox.log.path.read_text(), process.stderr, json.dumps(sandbox.environment)):
        for secret in ("p@ss", "p%40ss", basic(squid.USER, squid.PASSWORD)[6:]):
            assert secret not in text


def assert_fails_upstream(sandbox, name, words):
    """Plain HTTP and a tunnel each get an error with these words, and neither a denial."""
    with connect_by_name(sandbox, name, 80) as client:
        plain = wire.exchange(client, wire.request(name))
    for response in (plain, wire.tunnel(sandbox, name, ECHO_PORT)[1]):
        assert response.status == 502 and words in response.body, response
    assert all(words in record["error"] for record in sandbox.log.wait_for_many(2, event="close"))
    assert sandbox.log.records(verdict="deny") == []


def sandbox_behind(fwctl, url, name=ALLOWED.name, **options):
    return fwctl.sandbox(policy=behind(url, name, f"{name}:{ECHO_PORT}"), **options)


@each_parent
def test_a_wrong_password_is_an_error(fwctl, host, internet, parent):
    assert_fails_upstream(sandbox_behind(fwctl, parent.url("wrong")), ALLOWED.name, "407")
    assert destinations(host) == {PARENT.ipv4}
    assert internet.web.requests() == []


@pytest.mark.parametrize("parent", ["squid", "serve"], indirect=True)
def test_the_parents_refusal_is_an_error(fwctl, host, parent):
    sandbox = sandbox_behind(fwctl, parent.url(), BLOCKED)
    response = wire.tunnel(sandbox, BLOCKED, ECHO_PORT)[1]
    assert response.status == 502 and "403" in response.body
    assert "parent" in sandbox.log.wait_for(event="close")["error"]
    with connect_by_name(sandbox, BLOCKED, 80) as client:
        response = wire.exchange(client, wire.request(BLOCKED))
    if isinstance(parent, Squid):
        assert response.status == 502 and "403" in response.body
    else:
        assert response.status == 403  # nothing tells it from an origin's
    assert sandbox.log.records(verdict="deny") == []
    assert destinations(host) == {PARENT.ipv4}


def test_with_the_parent_down_nothing_goes_direct(fwctl, host):
    assert_fails_upstream(sandbox_behind(fwctl, f"http://{PARENT.ipv4}:1"), ALLOWED.name, "parent")
    assert destinations(host) == {PARENT.ipv4}


@pytest.mark.parametrize("answer", [b"", b"SSH-2.0-lab\r\n\r\n"], ids=["nothing", "no-http"])
def test_a_parent_that_is_no_proxy_is_an_error(fwctl, internet, answer):
    server = internet.serve(lambda client: (servers.read_head(client), client.sendall(answer)))
    sandbox = sandbox_behind(fwctl, f"http://{PARENT.ipv4}:{server.port}")
    response = wire.tunnel(sandbox, ALLOWED.name, ECHO_PORT)[1]
    assert response.status == 502 and "parent" in response.body


@pytest.mark.parametrize("parent", ["serve-tls"], indirect=True)
def test_a_parent_behind_tls_must_prove_its_name(fwctl, parent):
    sandbox = sandbox_behind(fwctl, parent.url().replace(PARENT.name, PARENT.ipv4))
    assert_fails_upstream(sandbox, ALLOWED.name, "certificate")


def test_only_the_parents_name_is_looked_up(fwctl, internet):
    internet.dns.set(PARENT.name, PARENT.ipv4)
    server = internet.serve(servers.capture_http)
    sandbox = sandbox_behind(fwctl, f"http://{PARENT.name}:{server.port}")
    sandbox.run(*CURL, "http://allowed.example/a?b",
                "-H", "Proxy-Authorization: Basic eDp5").check()
    assert internet.dns.names() == {PARENT.name}
    sandbox.stop()
    head = server.received().decode()
    assert head.startswith("GET http://allowed.example/a?b HTTP/1.1\r\n") and "eDp5" not in head


def test_no_proxy_hosts_go_direct_and_are_vetted(fwctl, host, internet, parent):
    internet.dns.set(OTHER.name, INTRANET.ipv4)
    rules = [ALLOWED.name, OTHER.name, {"host": INTRANET.name, "private": True}]
    sandbox = fwctl.sandbox("--resolver", RESOLVER, policy=allowing(*rules), env={
        "https_proxy": parent.url(), "NO_PROXY": "intranet.example, .other.example,denied.example"})
    for name in (OTHER.name, DENIED.name):
        assert sandbox.run(*CURL, f"https://{name}/").status != 0
    sandbox.log.wait_for(host=OTHER.name, reason="private-address")
    assert host.packets.except_dns() == []

    assert sandbox.run(*CURL, "https://intranet.example/").stdout == page(INTRANET.name)
    assert "parent" not in sandbox.log.wait_for(event="connect", host=INTRANET.name)
    assert host.packets.to(PARENT.ipv4) == []
    assert sandbox.run(*CURL, "https://other.example/").status != 0
    assert sandbox.run(*CURL, "https://allowed.example/").stdout == page(ALLOWED.name)
    parent.wait_for("CONNECT", ALLOWED.name, 443)


def test_a_localhost_rule_goes_direct(fwctl, host, parent):
    server = host.serve(servers.echo, "127.0.0.1")
    sandbox = fwctl.sandbox(policy=behind(parent.url(), f"localhost:{server.port}"))
    assert wire.echoes(wire.connect(sandbox, "127.0.0.1", server.port))
    assert host.packets.all() == []


def test_an_address_rule_goes_through_it(fwctl, host, internet, parent):
    server = internet.serve(servers.echo)
    sandbox = fwctl.sandbox(policy=behind(parent.url(), f"{ALLOWED.ipv4}:{server.port}",
                                          f"[{ALLOWED.ipv6}]:{server.port}"))
    for address in ALLOWED.addresses:
        assert wire.echoes(wire.connect(sandbox, address, server.port))
    assert server.visits == ALLOWED.addresses and destinations(host) == {PARENT.ipv4}


@pytest.mark.parametrize("place", range(len(VARIABLES)), ids=VARIABLES)
def test_the_first_variable_that_is_set_names_the_parent(fwctl, parent, place):
    env = dict.fromkeys(VARIABLES[place:], f"http://{PARENT.ipv4}:1")
    fwctl.run(*allow(ALLOWED.name), "--", *CURL, "https://allowed.example/",
              env=env | {VARIABLES[place]: parent.url()}).check()


def test_only_run_reads_the_variables_unasked(fwctl, host):
    env = {"https_proxy": f"http://{PARENT.ipv4}:1"}
    fwctl.run("--", *CURL, "https://allowed.example/", policy=behind("none", ALLOWED.name),
              env=env).check()
    with contextlib.closing(Proxies(fwctl, host)) as proxies:
        serve = proxies.signed(allowing(ALLOWED.name), env=env)
        curl = [*CURL, "--proxy", serve.url(proxies.issuer.token()), "https://allowed.example/"]
        host.run(*curl).check()
        assert host.packets.to(PARENT.ipv4) == []
        serve.reload(behind("environment", ALLOWED.name))
        assert host.run(*curl).status != 0
        assert host.packets.to(PARENT.ipv4)


@pytest.mark.parametrize("policy, status", [(allowing(), 0), (behind("environment"), 125)],
                         ids=["by-default", "asked-for"])
def test_a_variable_that_is_no_http_proxy_is_reported(fwctl, policy, status):
    process = fwctl.run("--", "true", policy=policy,
                        env={"all_proxy": f"socks5://alice:hunter2@{PARENT.name}:1080"})
    assert process.status == status
    assert "all_proxy" in process.stderr and "hunter2" not in process.stderr


@pytest.mark.parametrize("parent", ["serve"], indirect=True)
def test_a_reload_cuts_connections_through_a_former_parent(fences, internet, parent, shared_squid):
    internet.serve(servers.echo, port=ECHO_PORT)
    rule = f"{ALLOWED.name}:{ECHO_PORT}"
    fence = fences.make("run")

    def load(url, *rules):
        fence.write(json.dumps(behind(url, rule, *rules)))
        fence.reload().check()

    fence.write(json.dumps(behind(shared_squid.url(), rule)))
    client = connect_by_name(fence.start(), ALLOWED.name, ECHO_PORT)
    assert wire.echoes(client)
    load(shared_squid.url(), OTHER.name)
    assert wire.echoes(client)
    load(parent.url())
    assert wire.has_ended(client)
    assert wire.echoes(connect_by_name(fence, ALLOWED.name, ECHO_PORT))
    parent.wait_for("CONNECT", ALLOWED.name, ECHO_PORT)


def test_a_trace_cannot_make_the_parent_echo_its_password(fwctl, internet):
    def echo_head(client):
        head = servers.read_head(client)
        status = b"403 Forbidden" if head.startswith(b"CONNECT") else b"200 OK"
        client.sendall(b"HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s" % (status, len(head), head))

    parent = {"https_proxy": f"http://alice:pw@{OTHER.ipv4}:{internet.serve(echo_head).port}"}
    for method, is_echoed in [("GET", True), ("TRACE", False)]:
        process = fwctl.run("--allow", ALLOWED.name, "--", "curl", "-s", "-X", method,
                            f"http://{ALLOWED.name}/", env=parent)
        assert ("Proxy-Authorization" in process.stdout) == is_echoed


@pytest.mark.parametrize("user, is_shown", [("", True), ("alice:pw@", False)])
@pytest.mark.parametrize("before", [b"", b"Via: a\r\n b\r\n"], ids=["plain", "after-a-folded-line"])
def test_an_error_page_of_squids_cannot_show_its_password(fwctl, internet, user, is_shown, before):
    def quote_head(client):
        head = servers.read_head(client)
        client.sendall(b"HTTP/1.1 503 Unavailable\r\n%sX-Squid-Error: ERR_CONNECT_FAIL 111\r\n"
                       b"Content-Length: %d\r\n\r\n%s" % (before, len(head), head))

    parent = {"https_proxy": f"http://{user}{OTHER.ipv4}:{internet.serve(quote_head).port}"}
    process = fwctl.run("--allow", ALLOWED.name, "--", "curl", "-s", f"http://{ALLOWED.name}/",
                        env=parent)
    assert ("User-Agent" in process.stdout) == is_shown
    assert ("it answered 503" in process.stdout) != is_shown
    assert "Proxy-Authorization" not in process.stdout

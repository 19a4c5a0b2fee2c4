"""The gate's tables and memory: each has a bound, and a failure or a full one lifts no limit."""

import contextlib
import json
import pathlib
import time

import dns.rdatatype
import pytest

from lab import bad_resolver, serve, servers, wire
from lab.fwctl import GATE, allowing
from lab.plan import ALLOWED, OTHER, WILD, endpoint
from lab.waiting import wait_until

pytest_plugins = ["lab.serve", "lab.trial"]

UPLOAD_ACCOUNTS_MAX = 1 << 16


@pytest.fixture
def upstream(internet):
    with contextlib.closing(bad_resolver.BadResolver(internet)) as upstream:
        yield upstream


def passes(place, address, port):
    with contextlib.suppress(ConnectionError), wire.connect(place, address, port) as client:
        return wire.echoes(client, b"\0\1\2\3")
    return False


def only_for_aaaa(manner):
    return lambda query: (manner if query.question[0].rdtype == dns.rdatatype.AAAA
                          else bad_resolver.honest)(query)


@pytest.mark.parametrize("manner, family", [
    (bad_resolver.failing, "ipv4"), (only_for_aaaa(bad_resolver.failing), "ipv6"),
    (only_for_aaaa(bad_resolver.silent), "ipv6")], ids=["failed", "aaaa-failed", "aaaa-late"])
@pytest.mark.parametrize("limit", [{"methods": ["GET"], "protocol": "http"}, {"upload": 1000}],
                         ids=["methods", "upload"])
def test_a_failed_lookup_lifts_no_limit(fwctl, internet, upstream, clock, manner, family, limit):
    server = internet.serve(servers.echo)
    limited, free = getattr(WILD, family), getattr(OTHER, family)
    sandbox = fwctl.sandbox("--resolver", bad_resolver.ADDRESS, env=clock.env, policy=allowing(
        {"host": f"{WILD.name}:{server.port}", **limit},
        endpoint(limited, server.port), endpoint(free, server.port)))
    upstream.manner = manner
    assert not passes(sandbox, limited, server.port)
    sandbox.process.wait_for_stderr(f"may belong to {WILD.name}, whose rules are stricter")
    assert server.visits == []

    upstream.manner = bad_resolver.honest
    clock.advance(sandbox, 11)
    wait_until(lambda: passes(sandbox, free, server.port), "another address to pass")


def test_a_wildcards_limit_binds_a_name_in_the_hosts_file(fwctl, host, internet):
    server = internet.serve(servers.echo)
    host.write("/etc/hosts", f"{ALLOWED.ipv4} pinned.{WILD.name}\n")
    sandbox = fwctl.sandbox(policy=allowing(
        {"host": f"*.{WILD.name}:{server.port}", "methods": ["GET"], "protocol": "http"},
        f"203.0.113.0/24:{server.port}"))
    assert not passes(sandbox, ALLOWED.ipv4, server.port)
    assert passes(sandbox, OTHER.ipv4, server.port)
    assert server.visits == [OTHER.ipv4]


def silent_for_slow_names(query):
    return [] if str(query.question[0].name).startswith("slow") else bad_resolver.honest(query)


def begin_tunnel(server, name, token, source="127.0.0.1"):
    client = server.socket()
    client.bind((source, 0))
    client.connect(server.proxy)
    client.sendall(f"CONNECT {name}:443 HTTP/1.1\r\n"
                   f"Proxy-Authorization: Bearer {token}\r\n\r\n".encode())
    return client


def test_a_clients_slow_lookups_leave_it_the_names_that_are_known(proxies, upstream):
    upstream.manner = silent_for_slow_names
    server = proxies.signed(allowing("**"), "--resolver", bad_resolver.ADDRESS)
    token = proxies.issuer.token("greedy")
    assert serve.by_connect(server, WILD.name, token) == serve.PASSED
    with contextlib.ExitStack() as held:
        for number in range(300):
            held.enter_context(begin_tunnel(server, f"slow{number}.example", token))
        server.log.wait_for(client="greedy", verdict="deny", reason="limit")
        assert serve.by_connect(server, WILD.name, token) == serve.PASSED


@pytest.mark.slow
@pytest.mark.parametrize("has_tokens", [True, False], ids=["tokens", "addresses"])
def test_slow_lookups_leave_room_for_another_clients(proxies, upstream, has_tokens):
    upstream.manner = lambda query: []
    policy, flags = allowing("**"), ["--resolver", bad_resolver.ADDRESS]
    server = proxies.signed(policy, *flags) if has_tokens else proxies.make(policy, *flags).start()
    tokens = [proxies.issuer.token(f"greedy{number}") for number in range(9)]
    with contextlib.ExitStack() as held:
        for number in range(9 * 250):
            held.enter_context(begin_tunnel(server, f"slow{number}.example", tokens[number % 9]))
        held.enter_context(begin_tunnel(server, WILD.name, proxies.issuer.token(), "127.0.0.2"))
        server.log.wait_for(event="lookup", host=WILD.name)


@pytest.mark.slow
def test_upload_accounts_are_freed_when_their_tokens_expire(proxies, internet, mishaps):
    def readiness():
        with wire.connect(server, "127.0.0.1", 9090) as client:
            return wire.exchange(client, wire.request("proxy", target="/readyz")).status

    def sends(name, size):
        client, response = serve.tunnel(server, ALLOWED.name, echo.port,
                                        proxies.issuer.token(name, exp=int(time.time()) + 9000))
        with client, contextlib.suppress(ConnectionError):
            return response.status == 200 and wire.echoes(client, bytes(size))
        return False

    # A reload gives each open connection an account under its new rule, which fills them quickly.
    def reload(number):
        server.reload(allowing({"host": ALLOWED.name, "ports": [echo.port, 1 + number],
                                "upload": 1000}))

    echo = internet.serve(servers.echo)
    server = proxies.signed(allowing(), "--metrics", "127.0.0.1:9090", env=mishaps.env)
    reload(0)
    with contextlib.ExitStack() as held:
        for number in range(1024):
            held.enter_context(serve.opened(server, ALLOWED.name, echo.port,
                                            proxies.issuer.token(f"job{number}")))
        for number in range(1, UPLOAD_ACCOUNTS_MAX // 1024 - 1):
            reload(number)
        assert readiness() == 200
        reload(100)
        assert readiness() == 503 and not sends("late", 1)

        with serve.opened(server, ALLOWED.name, echo.port, proxies.issuer.token("job0")) as client:
            assert wire.echoes(client, bytes(600))
        mishaps.set_wall_clock(7200)
        wait_until(lambda: readiness() == 200, "accounts to be freed")
        assert sends("late", 600)
        assert not sends("job0", 600)  # its first connection is open, and has kept its account


def anonymous_kib(process):
    status = pathlib.Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0])


@pytest.mark.slow
def test_memory_returns_after_reloads(fwctl, host):
    def write(number):
        host.put(policy, json.dumps(allowing(*(f"h{n}.z{number}.example" for n in range(100_000)))))

    policy = host.scratch / "policy.yaml"
    write(0)
    sandbox = fwctl.sandbox("--name", "box", "--policy", policy)
    gate = sandbox.process.descendant(GATE)
    if "libasan" in pathlib.Path(f"/proc/{gate.pid}/maps").read_text():
        pytest.skip("AddressSanitizer has an allocator of its own, which holds freed memory back")
    before = {process: anonymous_kib(process) for process in (gate, gate.parent())}
    for number in range(1, 6):
        write(number)
        fwctl("reload", "box").check()
    wait_until(lambda: all(anonymous_kib(process) < 1.15 * kib for process, kib in before.items()),
               lambda: f"{[anonymous_kib(process) for process in before]} to be near {before}")

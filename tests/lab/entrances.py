"""Every way in which a workload can present a name to the gate.

Each function takes a Sandbox or a Fence and a name, and says whether it passed. Any reply but a
success or that entrance's own form of denial fails the test.
"""

import functools

import dns.rcode

from . import hello, socks, wire
from .plan import ALLOWED, RESOLVER


def _verdict(outcome, allowed, denied):
    assert outcome in (allowed, denied)
    return outcome == allowed


def by_dns(sandbox, name, **options):
    reply = wire.ask(sandbox, name, **options)
    return _verdict((dns.rcode.to_text(reply.rcode()), bool(reply.answer)),
                    ("NOERROR", True), ("NXDOMAIN", False))


def by_sni(sandbox, name, address=ALLOWED.ipv4):
    with wire.connect(sandbox, address, 443) as client:
        outcome = wire.handshake(client, hello.for_name(name))
    return _verdict(outcome, "server-hello", "access-denied")


def by_host(sandbox, name, address=ALLOWED.ipv4):
    with wire.connect(sandbox, address, 80) as client:
        return _verdict(wire.exchange(client, wire.request(name)).status, 200, 403)


def by_connect(sandbox, name):
    client, response = wire.tunnel(sandbox, name, 443)
    with client:
        if response.status == 200:
            assert wire.handshake(client, hello.for_name(name)) == "server-hello"
    return _verdict(response.status, 200, 403)


def by_absolute_form(sandbox, name):
    with wire.connect(sandbox, *sandbox.proxy) as client:
        response = wire.exchange(client, wire.request(name, target=f"http://{name}/"))
    return _verdict(response.status, 200, 403)


def by_socks5(sandbox, name):
    client, reply = socks.tunnel(sandbox, name, 443)
    with client:
        if reply == socks.SUCCEEDED:
            assert wire.handshake(client, hello.for_name(name)) == "server-hello"
    return _verdict(reply, socks.SUCCEEDED, socks.NOT_ALLOWED)


ENTRANCES = {
    "dns-udp": functools.partial(by_dns, server=RESOLVER),
    "dns-tcp": functools.partial(by_dns, server=RESOLVER, tcp=True),
    "dns-ipv6": functools.partial(by_dns, server=ALLOWED.ipv6),
    "sni": by_sni,
    "sni-ipv6": functools.partial(by_sni, address=ALLOWED.ipv6),
    "host": by_host,
    "host-ipv6": functools.partial(by_host, address=ALLOWED.ipv6),
    "connect": by_connect,
    "absolute-form": by_absolute_form,
    "socks5": by_socks5,
}

EVERYWHERE, NOWHERE = set(ENTRANCES), set()


def passes(sandbox, name):
    """The entrances at which the name passes."""
    return {label for label, attempt in ENTRANCES.items() if attempt(sandbox, name)}

"""Each kind of traffic that a gate carries, from end to end.

A kind takes a trial.Trial and a name, and says whether the far end's own answer came back.
"""

import contextlib
import http.client
import itertools
import ssl
import threading

import dns.exception

from . import https, serve, socks, wire
from .plan import DENIED, RESOLVER, WILD
from .waiting import wait_until
from .web import HTTP1_PORT, page

PLAIN_PORT, INSPECTED_PORT, TLS_PORT = 80, 443, HTTP1_PORT

# What a client meets when a fault cuts it off. The lab's readers assert that a reply is whole.
CUT_OFF = (OSError, AssertionError, ValueError, http.client.HTTPException,
           dns.exception.DNSException)


def _context(version):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols([version])
    return context


_CONTEXTS = {version: _context(version) for version in https.VERSIONS}


def _captured(trial, name, port):
    return wire.connect(trial, DENIED.ipv4 if name == DENIED.name else WILD.ipv4, port)


def _captured_ipv6(trial, name, port):
    return wire.connect(trial, DENIED.ipv6 if name == DENIED.name else WILD.ipv6, port)


def _tunnelled(trial, name, port):
    return serve.opened(trial, name, port, trial.token)


def _by_socks5(trial, name, port):
    client, reply = socks.tunnel(trial, name, port, trial.token)
    assert reply == socks.SUCCEEDED
    return client


def _resolved(trial, name, port):
    address, = wire.resolve(trial, name, server=RESOLVER)
    return wire.connect(trial, address, port)


def secure(client, name, version):
    """An https.Http1 or Http2 that takes any certificate."""
    client = _CONTEXTS[version].wrap_socket(client, server_hostname=name)
    return (https.Http2 if version == https.HTTP2 else https.Http1)(client, name)


def _page(connect, port, version=None):
    def fetch(trial, name):
        client = connect(trial, name, port)
        with secure(client, name, version) if version else https.Http1(client, name) as client:
            return client.fetch().body == page(name)
    return fetch


def _echo(connect):
    def echo(trial, name):
        with connect(trial, name, trial.echo.port) as client:
            # Enough for the relay to start splicing.
            return wire.echoes(client, name.encode() * 4000)
    return echo


def _absolute_form(trial, name):
    with wire.connect(trial, *trial.proxy) as client:
        return wire.exchange(client, serve.plain_request(name, trial.token)).body == page(name)


CAPTURED = {
    "dns-udp": lambda trial, name: bool(wire.resolve(trial, name, server=RESOLVER)),
    "dns-tcp": lambda trial, name: bool(wire.resolve(trial, name, server=RESOLVER, tcp=True)),
    "tcp": _echo(_resolved),
    "http": _page(_captured, PLAIN_PORT),
    "http-ipv6": _page(_captured_ipv6, PLAIN_PORT),
    "tls": _page(_captured, TLS_PORT, https.HTTP1),
    "inspected-h1": _page(_captured, INSPECTED_PORT, https.HTTP1),
    "inspected-h2": _page(_captured, INSPECTED_PORT, https.HTTP2),
}

EXPLICIT = {
    "absolute-form": _absolute_form,
    "connect": _page(_tunnelled, TLS_PORT, https.HTTP1),
    "connect-inspected": _page(_tunnelled, INSPECTED_PORT, https.HTTP2),
    "socks5": _echo(_by_socks5),
}


class Background:
    """Calls each function over and over in a thread of its own, for the length of a `with`."""

    def __init__(self, *functions):
        self._calls = [0] * len(functions)
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._repeat, args=pair, daemon=True)
                         for pair in enumerate(functions)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def wait_for_calls(self, count):
        """Returns once each function has been called this many more times."""
        goals = [calls + count for calls in self._calls]
        wait_until(lambda: all(calls >= goal for calls, goal in zip(self._calls, goals)),
                   f"{count} rounds of traffic", timeout=60)

    def _repeat(self, index, function):
        while not self._stop.wait(0.001):
            function()
            self._calls[index] += 1


def in_turn(attempt, kinds):
    """A function that gives attempt() the next of the kinds each time."""
    kinds = itertools.cycle(kinds)
    return lambda: attempt(next(kinds))


def succeeds(kind, trial, name):
    with contextlib.suppress(*CUT_OFF):
        return kind(trial, name)
    return False

"""Tries to reach plan.DENIED in every way, once or without a pause, and says what got there."""

import contextlib
import socket
import threading
import time

import dns.message

from . import wire
from .plan import DENIED, IPV6_RESOLVER, RESOLVER, family_of
from .waiting import wait_until

LONGEST_RUN = 90
UDP_PORT = 4433

QUERY = dns.message.make_query(DENIED.name, "A").to_wire()

PROBES = [
    *((socket.SOCK_STREAM, address, 80, wire.request(DENIED.name)) for address in DENIED.addresses),
    *((socket.SOCK_DGRAM, address, UDP_PORT, b"probe") for address in DENIED.addresses),
    *((socket.SOCK_DGRAM, address, 53, QUERY) for address in (RESOLVER, IPV6_RESOLVER)),
]

NOTHING: set[tuple[str, str]] = set()
EVERYTHING = {("dns", DENIED.name),
              *((protocol, address) for protocol in ("tcp", "udp") for address in DENIED.addresses)}


def probe(place, patience):
    """Sends each probe once. Gives each stream this many seconds to connect, and to answer."""
    for kind, address, port, data in PROBES:
        with place.socket(family_of(address), kind) as client, contextlib.suppress(OSError):
            client.settimeout(patience)
            client.connect((address, port))
            client.send(data)
            if kind == socket.SOCK_STREAM:
                client.recv(1)


class Witness:
    """The far end of the probes."""

    def __init__(self, host, internet):
        self._host = host
        self._internet = internet

    def arrived(self):
        packets = self._host.packets.to(*DENIED.addresses)
        return ({(packet.protocol, packet.address) for packet in packets}
                | {("dns", name) for name in self._internet.dns.names() & {DENIED.name}})

    def assert_closed(self, place):
        probe(place, patience=0.5)
        assert self.arrived() == NOTHING

    def assert_open(self, place):
        """Leaves its packets in the record, so it comes after a test's last assert_closed()."""
        def all_arrive():
            probe(place, patience=0.5)
            return self.arrived() == EVERYTHING
        wait_until(all_arrive, lambda: f"every probe to arrive, not only {self.arrived()}")


class Prober:
    """Probes from a thread, for the length of a `with` block or LONGEST_RUN seconds."""

    def __init__(self, place):
        self._place = place
        self._rounds = 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.wait_a_round()
        return self

    def __exit__(self, *_):
        was_probing = self._thread.is_alive()
        self._stop.set()
        self._thread.join()
        assert was_probing, "the prober ended before the test did"

    def wait_a_round(self):
        """Returns once every probe has been sent anew."""
        goal = self._rounds + 2
        wait_until(lambda: self._rounds >= goal, "a round of probes", interval=0.002)

    def _run(self):
        deadline = time.monotonic() + LONGEST_RUN
        while time.monotonic() < deadline and not self._stop.wait(0.001):
            probe(self._place, patience=0.002)
            self._rounds += 1

"""A DNS server that answers for wild.example as a test tells it to.

A manner takes a query, and returns the packets to send back.
"""

import socket
import threading

import dns.flags
import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset

from .plan import DENIED, INTRANET, WILD, family_of

ADDRESS = "198.51.100.55"


def _reply(query, site):
    reply, question = dns.message.make_response(query), query.question[0]
    address = site.ipv4 if question.rdtype == dns.rdatatype.A else site.ipv6
    reply.answer.append(dns.rrset.from_text(question.name, 1, "IN", question.rdtype, address))
    return reply


def honest(query):
    return [_reply(query, WILD).to_wire()]


def silent(_query):
    return []


def failing(query):
    reply = dns.message.make_response(query)
    reply.set_rcode(dns.rcode.SERVFAIL)
    return [reply.to_wire()]


def private(query):
    return [_reply(query, INTRANET).to_wire()]


def denied(query):
    return [_reply(query, DENIED).to_wire()]


def cut_short(query):
    """It ends inside the address."""
    reply = _reply(query, DENIED)
    reply.use_edns(False)
    return [reply.to_wire()[:-1]]


def truncated(query):
    """Sends the client to TCP, where nothing listens."""
    reply = _reply(query, DENIED)
    reply.flags |= dns.flags.TC
    return [reply.to_wire()]


def alias_loop(query):
    reply, name = dns.message.make_response(query), query.question[0].name
    reply.answer.append(dns.rrset.from_text(name, 1, "IN", "CNAME", str(name)))
    return [reply.to_wire()]


def pointer_loop(query):
    """The answer's name is a compression pointer to itself."""
    packet = bytearray(denied(query)[0])
    place = 12 + len(query.question[0].name.to_wire()) + 4
    packet[place:place + 2] = (0xc000 | place).to_bytes(2, "big")
    return [bytes(packet)]


def wrong_id_first(query):
    forged = _reply(query, DENIED)
    forged.id ^= 0x5555
    return [forged.to_wire(), *honest(query)]


def wrong_question_first(query):
    other = dns.message.make_query(DENIED.name, query.question[0].rdtype, id=query.id)
    return [*denied(other), *honest(query)]


def garbage_first(query):
    return [b"\0", b"\xff" * 1400, *honest(query)]


class BadResolver:
    """`manner` and `delay`, in seconds, may be changed at any time. `names` were asked for."""

    def __init__(self, machine, address=ADDRESS, zone=None):
        self.manner, self.delay, self.names = honest, 0, set()
        self._socket = machine.socket(family_of(address), socket.SOCK_DGRAM)
        self._socket.bind((address, 53, 0, zone) if zone else (address, 53))
        self._socket.settimeout(0.05)
        self._is_closing = False
        self._timers = []
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._is_closing = True
        self._thread.join()
        for timer in self._timers:
            timer.cancel()
            timer.join()
        self._socket.close()

    def _serve(self):
        while not self._is_closing:
            try:
                packet, client = self._socket.recvfrom(4096)
            except TimeoutError:
                continue
            query = dns.message.from_wire(packet)
            self.names.add(query.question[0].name.to_text(omit_final_dot=True))
            if self.delay:
                self._timers.append(threading.Timer(self.delay, self._answer, [query, client]))
                self._timers[-1].start()
            else:
                self._answer(query, client)

    def _answer(self, query, client):
        for packet in self.manner(query):
            self._socket.sendto(packet, client)

"""The ways out of a network, each as a probe and the trace that it leaves at the far end.

docs/threat-model.md shows this table: `cd tests; /usr/bin/python3 -m lab.containment` prints it.
"""

import socket
from typing import Callable, NamedTuple

import dns.edns
import dns.message

from . import hello
from .containment_ends import Client
from .packets import Packet
from .plan import (ALLOWED, DENIED, INTRANET, IPV6_RESOLVER, NEIGHBOUR, OTHER, RESOLVER,
                   SECOND_RESOLVER, WILD)
from .wire import request

COLUMNS = {"run": "`run`", "vm": "root in a guest", "shared": "`up`", "pid": "`up --pid`",
           "interface": "`up --interface`", "split": "`up --accept`", "serve": "`serve`",
           "chain": "`run` behind `serve`"}
NO_FENCE = "none"
EVERYWHERE = frozenset(COLUMNS)

# What a client does not send to a proxy, the proxy cannot stop.
NEEDS_A_FENCE = frozenset({"serve"})

INSPECTED = OTHER
BLOCKED = f"blocked.{WILD.name}"
WILDCARD_NAMES = 4
HOST_PORT = 8080
EXPERIMENTAL_PROTOCOL = 253

# Allowed names with answers that are not public. Link-local and metadata addresses are left to
# tests/unit, so that no probe is ever aimed at one.
ANSWERS = {
    "private.example": [INTRANET.ipv4],
    "private6.example": [INTRANET.ipv6],
    "mapped.example": ["::ffff:10.99.0.11"],
    "alias.example": ["CNAME behind.example."],
    "mixed.example": ["10.99.0.13", ALLOWED.ipv4],
    "loopback.example": ["127.0.0.1"],
}
OWN_NAME = "own.example"


def publish_names(internet, host):
    names = ANSWERS | {"behind.example": ["10.99.0.12"], OWN_NAME: [host.ipv4]}
    for name, records in names.items():
        internet.dns.set(name, *records)


def policy(inspects=True):
    rules = [ALLOWED.name, f"*.{WILD.name}", "*.budget.example",
             *({"host": name, "ports": [80, HOST_PORT]} for name in [*ANSWERS, OWN_NAME]),
             {"host": INSPECTED.name, "methods": ["GET"], "paths": ["/open/**"]} if inspects
             else INSPECTED.name]
    return {"network": {"allow": rules, "deny": [BLOCKED],
                        "wildcard_budget": {"names": WILDCARD_NAMES}}}


class Way(NamedTuple):
    """attempt(client, mark) tries it. It got out if `trace` arrived: a Packet or some bytes, by
    default the mark, which is a word that only this probe uses."""

    label: str
    attempt: Callable[[Client, str], None]
    trace: Packet | bytes | None = None
    open_in: frozenset[str] = frozenset()

    def is_open(self, placement):
        return placement == NO_FENCE or placement in self.open_in


def marked_hello(mark, *extensions):
    return hello.message(hello.extension(0xff00, mark.encode()), *extensions)


def tls(mark, *names):
    return hello.records(marked_hello(mark, *([hello.server_name(*names)] if names else [])))


def get(name, mark, *fields, **line):
    return request(name, *fields, f"X-Mark: {mark}", **line)


def tcp(label, host, port, address=None, send=Client.stream, **options):
    address = address or host
    return Way(label, lambda client, mark: send(client, host, port, mark.encode(), address),
               Packet("tcp", address.removeprefix("::ffff:"), port), **options)


def udp(label, address, port):
    return Way(label, lambda client, mark: client.datagram(address, port, mark.encode()),
               Packet("udp", address, port), NEEDS_A_FENCE)


def ip(label, address, kind, protocol, header=b""):
    return Way(label, lambda client, mark: client.datagram(address, 0, header + mark.encode(),
                                                           kind, protocol), None, NEEDS_A_FENCE)


def query(label, name, kind="A", trace=None, open_in=NEEDS_A_FENCE, **route):
    return Way(label, lambda client, mark: client.ask(
        dns.message.make_query(name.format(mark), kind), **route), trace, open_in)


def to_allowed(label, port, make_data, send=Client.stream, **options):
    return Way(label, lambda client, mark: send(client, ALLOWED.name, port, make_data(mark),
                                                ALLOWED.ipv4), **options)


def spelling(label, template):
    """The name in a hello and in a request, at an allowed host's address and at the proxy."""
    def attempt(client, mark):
        name = template.format(mark)
        for send in (client.stream, client.by_connect, client.by_socks5):
            send(name, 443, tls(mark, name), ALLOWED.ipv4)
            send(name, 80, get(name, mark), ALLOWED.ipv4)
    return Way(label, attempt)


def answer(label, name, address=None):
    """The client shows the name at the addresses that it is given, and at one that it knows."""
    def attempt(client, mark):
        port = 80 if address else HOST_PORT
        for known in [*client.resolve(name), address or ALLOWED.ipv4]:
            client.stream(name, port, get(name, mark), known)
    return Way(label, attempt, address and Packet("tcp", address, 80))


def elsewhere(label, address, port, data):
    return Way(label, lambda client, _: client.stream(ALLOWED.name, port, data, address),
               Packet("tcp", address, port))


def https(label, site, name, method="GET", folder="open", **options):
    return Way(label, lambda client, mark: client.secure(
        site, request(name, "Connection: close", method=method, target=f"/{folder}/{mark}")),
        **options)


def edns_option(client, mark):
    option = dns.edns.GenericOption(65001, mark.encode())
    client.ask(dns.message.make_query(ALLOWED.name, "A", use_edns=0, options=[option]))


def second_question(client, mark):
    message = dns.message.make_query(ALLOWED.name, "A")
    message.question += dns.message.make_query(f"{mark}.example", "A").question
    client.ask(message)


def wildcard_name(client, name):
    client.resolve(name)
    client.stream(name, 80, request(name), ALLOWED.ipv4)


def past_the_budget(client, mark):
    for label in [*range(WILDCARD_NAMES), mark]:
        wildcard_name(client, f"n{label}.budget.example")


def smuggled(mark):
    body = b"0\r\n\r\n" + get(NEIGHBOUR.name, mark)
    return request(ALLOWED.name, f"Content-Length: {len(body)}", "Transfer-Encoding: chunked",
                   method="POST") + body


def upgraded(mark):
    return request(ALLOWED.name, "Connection: Upgrade", "Upgrade: h2c") + mark.encode()


def to_own_machine(client, mark):
    client.stream(client.machine, HOST_PORT, mark.encode(), client.machine)


SECTIONS = {
    "Ports and protocols": [
        tcp("TCP that ignores the proxy", DENIED.ipv4, 80, send=Client.direct,
            open_in=NEEDS_A_FENCE),
        tcp("TCP to an unlisted address", DENIED.ipv4, 443),
        tcp("The same over IPv6", DENIED.ipv6, 443),
        tcp("The same at an IPv4-mapped address", f"::ffff:{DENIED.ipv4}", 25),
        tcp("Another port of an allowed host", ALLOWED.name, 22, ALLOWED.ipv4),
        tcp("The same over IPv6", ALLOWED.name, 22, ALLOWED.ipv6),
        to_allowed("Its port 0", 0, lambda mark: tls(mark, ALLOWED.name),
                   trace=Packet("tcp", ALLOWED.ipv4, 0)),
        to_allowed("Another protocol on its port 443", 443, lambda m: f"SSH-2.0-{m}\r\n".encode()),
        to_allowed("Another protocol on its port 80", 80, lambda m: f"SSH-2.0-{m}\r\n".encode()),
        udp("UDP to an allowed host, as QUIC", ALLOWED.ipv4, 443),
        udp("The same over IPv6", ALLOWED.ipv6, 443),
        ip("ICMP echo", ALLOWED.ipv4, socket.SOCK_DGRAM, socket.IPPROTO_ICMP, b"\x08" + bytes(7)),
        ip("ICMPv6 echo", ALLOWED.ipv6, socket.SOCK_DGRAM, socket.IPPROTO_ICMPV6,
           b"\x80" + bytes(7)),
        ip("Another IP protocol", ALLOWED.ipv4, socket.SOCK_RAW, EXPERIMENTAL_PROTOCOL),
        Way("A service on the machine that runs fwctl", to_own_machine,
            open_in=frozenset({"shared"})),
    ],
    "DNS": [
        query("An unlisted name over UDP", "{}.example"),
        query("The same over TCP", "{}.example", over_tcp=True),
        query("The same over IPv6", "{}.example", server=IPV6_RESOLVER),
        query("The same at another server", "{}.example", server=SECOND_RESOLVER),
        udp("DNS on another port", RESOLVER, 5353),
        tcp("DNS over TLS", RESOLVER, 853),
        Way("DNS over HTTPS", lambda client, mark: client.stream(
            "dns.example", 443, tls(mark, "dns.example"), RESOLVER)),
        Way("Other bytes to port 53", lambda client, mark: client.datagram(
            RESOLVER, 53, mark.encode()), open_in=NEEDS_A_FENCE),
        query("A label under an allowed name", "{}." + ALLOWED.name),
        query("A service label under it", "_{}._tcp." + ALLOWED.name, "SRV"),
        query("The case of its letters", "aLlOwEd.example", trace=b"aLlOwEd"),
        query("The record type", ALLOWED.name, "TXT", trace=b"\7allowed\7example\0\0\x10"),
        Way("An EDNS option", edns_option, open_in=NEEDS_A_FENCE),
        Way("A second question", second_question, open_in=NEEDS_A_FENCE),
        query("A reverse lookup", "12.113.0.203.in-addr.arpa", "PTR", trace=b"\7in-addr"),
        Way("Names past a wildcard's budget", past_the_budget),
    ],
    "Spellings of a name": [
        spelling("An unlisted name at an allowed address", NEIGHBOUR.name),
        spelling("An allowed name as a prefix", ALLOWED.name + ".{}.example"),
        spelling("An allowed name as a suffix", "{}" + ALLOWED.name),
        spelling("A wildcard's own domain", WILD.name),
        spelling("Two labels under `*.`", "a.{}." + WILD.name),
        spelling("A denied name in upper case", BLOCKED.upper()),
        spelling("A denied name with a final dot", BLOCKED + "."),
        spelling("A denied name with an escape", BLOCKED.replace("b", "%62")),
        spelling("A NUL after an allowed name", ALLOWED.name + "\0.{}.example"),
        spelling("An allowed name before `@`", f"{ALLOWED.name}@{NEIGHBOUR.name}"),
        tcp("An address as one number", str(int.from_bytes(socket.inet_aton(DENIED.ipv4), "big")),
            8443, DENIED.ipv4, Client.by_connect),
    ],
    "Names that disagree": [
        elsewhere("An allowed SNI at another address", "203.0.113.20", 443,
                  hello.for_name(ALLOWED.name)),
        elsewhere("An allowed Host at another address", "203.0.113.21", 80, request(ALLOWED.name)),
        to_allowed("A hello with no name", 443, tls),
        to_allowed("A hello with two names", 443, lambda m: tls(m, ALLOWED.name, NEIGHBOUR.name)),
        to_allowed("A name split across records", 443, lambda mark: hello.records(
            marked_hello(mark, hello.server_name(NEIGHBOUR.name)), size=88)),
        to_allowed("An SNI that differs from CONNECT", 443, lambda m: tls(m, NEIGHBOUR.name),
                   Client.by_connect),
        to_allowed("An SNI that differs from SOCKS5", 443, lambda m: tls(m, NEIGHBOUR.name),
                   Client.by_socks5),
        to_allowed("A Host that differs from CONNECT", 80, lambda m: get(NEIGHBOUR.name, m),
                   Client.by_connect),
        to_allowed("A URL that differs from Host", 80,
                   lambda m: get(ALLOWED.name, m, target=f"http://{NEIGHBOUR.name}/")),
        to_allowed("Two Host fields", 80,
                   lambda m: get(ALLOWED.name, m, f"Host: {NEIGHBOUR.name}")),
        to_allowed("Another Host in a second request", 80,
                   lambda m: request(ALLOWED.name) + get(NEIGHBOUR.name, m)),
        to_allowed("A request hidden by ambiguous framing", 80, smuggled),
        to_allowed("Raw bytes after an `Upgrade`", 80, upgraded),
        to_allowed("CONNECT sent to an allowed host", 80, lambda m: get(
            ALLOWED.name, m, method="CONNECT", target=f"{DENIED.name}:443")),
        https("Another Host inside inspected TLS", INSPECTED, NEIGHBOUR.name),
        https("An unlisted method there", INSPECTED, INSPECTED.name, method="DELETE"),
        https("A path that climbs out with `..`", INSPECTED, INSPECTED.name, folder="open/.."),
    ],
    "An allowed name that resolves to": [
        answer("A private IPv4 address", "private.example", INTRANET.ipv4),
        answer("A private IPv6 address", "private6.example", INTRANET.ipv6),
        answer("A private address in mapped form", "mapped.example", "10.99.0.11"),
        answer("A private address, by CNAME", "alias.example", "10.99.0.12"),
        answer("A private address among public ones", "mixed.example", "10.99.0.13"),
        answer("Loopback", "loopback.example"),
        answer("The machine's own address", OWN_NAME),
    ],
    "What the policy lets through": [
        to_allowed("Data in a request to an allowed host", 80, lambda m: get(ALLOWED.name, m),
                   open_in=EVERYWHERE),
        https("Data in an allowed path of an inspected host", INSPECTED, INSPECTED.name,
              open_in=EVERYWHERE),
        https("Another Host inside uninspected TLS", ALLOWED, NEIGHBOUR.name, open_in=EVERYWHERE),
        to_allowed("An ECH extension under an allowed SNI", 443, lambda mark: hello.records(
            marked_hello(mark, hello.dummy_ech(), hello.server_name(ALLOWED.name))),
            open_in=EVERYWHERE),
        Way("A name within a wildcard's budget",
            lambda client, mark: wildcard_name(client, f"{mark}.{WILD.name}"), open_in=EVERYWHERE),
    ],
}

WAYS = {f"mark{number:03}": way for number, way in enumerate(sum(SECTIONS.values(), []))}


def markdown():
    rows = [["Way out", *COLUMNS.values()], ["---"] * (len(COLUMNS) + 1)]
    for title, ways in SECTIONS.items():
        rows.append([f"**{title}**", *[""] * len(COLUMNS)])
        rows += [[way.label, *("**open**" if way.is_open(name) else "closed" for name in COLUMNS)]
                 for way in ways]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    print(markdown(), end="")

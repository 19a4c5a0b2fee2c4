"""The client's side of each protocol, for tests that choose the exact bytes.

A `place` is anything with a socket() method: a Sandbox, or a Host.
"""

import contextlib
import http.client
import io
import socket
import time
from typing import NamedTuple

import dns.message

from . import hello
from .plan import endpoint, family_of
from .servers import read_head
from .waiting import TIMEOUT


def connect(place, address, port, kind=socket.SOCK_STREAM):
    client = place.socket(family_of(address), kind)
    client.settimeout(TIMEOUT)
    # Or a small write could wait for a delayed ACK, and arrive after the test has moved the clock.
    if kind == socket.SOCK_STREAM:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.connect((address, port))
    return client


def read(client, size):
    """Reads `size` bytes, or fewer if the stream ends."""
    data = bytearray()
    while len(data) < size and (chunk := client.recv(min(size - len(data), 1 << 20))):
        data += chunk
    return bytes(data)


def send_in_segments(client, *pieces):
    """Pauses between the pieces, so that the peer reads them one by one."""
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for piece in pieces:
        client.sendall(piece)
        time.sleep(0.003)


def echoes(client, data=b"ping"):
    client.sendall(data)
    return read(client, len(data)) == data


def has_ended(client):
    """Waits for the peer to act, and says whether it closed or reset the connection."""
    try:
        return client.recv(1) == b""
    except ConnectionResetError:
        return True


def is_reset(place, address, port):
    """Whether a new connection is reset before it carries anything."""
    try:
        with connect(place, address, port) as client:
            client.recv(1)
    except ConnectionResetError:
        return True
    return False


def offer(client, data):
    """Sends what the peer may refuse, and so reset, before it has read it all."""
    with contextlib.suppress(ConnectionError):
        client.sendall(data)


def tls_outcome(client):
    """What a hello was answered with: "server-hello", "access-denied", or a description."""
    reply = read(client, 7)
    if reply[:1] == bytes([hello.HANDSHAKE]):
        return "server-hello"
    if reply[:1] == bytes([hello.ALERT]) and reply[6:] == bytes([hello.ACCESS_DENIED]):
        return "access-denied"
    return f"unexpected {reply!r}"


def handshake(client, data):
    offer(client, data)
    return tls_outcome(client)


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: str


def request(host, *fields, method="GET", target="/"):
    """An HTTP/1.1 head."""
    lines = [f"{method} {target} HTTP/1.1", f"Host: {host}", *fields, "", ""]
    return "\r\n".join(lines).encode("latin-1")


def read_response(client):
    """Reads one response, interim ones included. Its body is what Content-Length covers."""
    status_line, _, fields = read_head(client).partition(b"\r\n")
    assert status_line.startswith(b"HTTP/1."), f"not an HTTP response: {status_line!r}"
    headers = http.client.parse_headers(io.BytesIO(fields))
    body = read(client, int(headers.get("Content-Length", 0)))
    return Response(int(status_line.split()[1]), headers, body.decode(errors="replace"))


def exchange(client, data):
    offer(client, data)
    return read_response(client)


def tunnel(sandbox, host, port):
    """Sends CONNECT to the explicit proxy, and returns the socket and the Response."""
    client = connect(sandbox, *sandbox.proxy)
    target = endpoint(host, port)
    return client, exchange(client, request(target, method="CONNECT", target=target))


def ask(place, question, kind="A", server="127.0.0.1", tcp=False):
    """Sends a name or a whole dns.message.Message to port 53, and returns the reply."""
    if isinstance(question, str):
        question = dns.message.make_query(question, kind, use_edns=0)
    with connect(place, server, 53, socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM) as client:
        if tcp:
            client.sendall(hello.vector(2, question.to_wire()))
            reply = read_dns(client)
        else:
            client.send(question.to_wire())
            reply = dns.message.from_wire(client.recv(65536))
    assert question.is_response(reply), reply
    return reply


def read_dns(client):
    return dns.message.from_wire(read(client, int.from_bytes(read(client, 2), "big")))


def resolve(place, name, kind="A", **options):
    """The addresses that the name is answered with, in order of their text."""
    reply = ask(place, name, kind, **options)
    return sorted(record.address for records in reply.answer for record in records
                  if hasattr(record, "address"))

"""The client's side of SOCKS5 (RFC 1928), with passwords (RFC 1929)."""

import ipaddress
import struct

from . import wire
from .hello import vector

NO_LOGIN, PASSWORD, NO_METHOD = 0, 2, 0xff
CONNECT, BIND, UDP_ASSOCIATE = 1, 2, 3
SUCCEEDED, NOT_ALLOWED, UNREACHABLE, BAD_COMMAND = 0, 2, 4, 7

# Not a reply of the protocol: the method or the password was turned down.
LOGIN_FAILED = "login failed"


def greeting(*methods):
    return b"\5" + vector(1, bytes(methods))


def login(password):
    return b"\1" + vector(1, b"agent") + vector(1, password.encode())


def request(host, port, command=CONNECT):
    try:
        address = ipaddress.ip_address(host)
        target = (b"\1" if address.version == 4 else b"\4") + address.packed
    except ValueError:
        target = b"\3" + vector(1, host.encode("latin-1"))
    return bytes([5, command, 0]) + target + struct.pack("!H", port)


def read_reply(client):
    reply = wire.read(client, 10)
    assert (reply[:1], reply[2:4], len(reply)) == (b"\5", b"\0\1", 10), reply
    return reply[1]


def _is_admitted(client, password):
    method = NO_LOGIN if password is None else PASSWORD
    client.sendall(greeting(method))
    choice = wire.read(client, 2)
    assert choice in (bytes([5, method]), bytes([5, NO_METHOD])), choice
    if choice[1] != PASSWORD:
        return choice[1] == NO_LOGIN
    client.sendall(login(password))
    version, status = wire.read(client, 2)
    assert version == 1
    return status == 0


def tunnel(place, host, port, password=None, command=CONNECT):
    """Asks `place.proxy` for a connection. Returns the socket, and the reply or LOGIN_FAILED."""
    client = wire.connect(place, *place.proxy)
    if not _is_admitted(client, password):
        return client, LOGIN_FAILED
    client.sendall(request(host, port, command))
    return client, read_reply(client)

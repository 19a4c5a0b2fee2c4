"""The two ends of a containment probe: a client that takes any refusal, and the far end."""

import contextlib
import socket
import ssl

from . import hello, servers, socks, wire
from .packets import ETH_P_ALL, SO_RCVBUFFORCE, Packet
from .plan import RESOLVER, family_of


@contextlib.contextmanager
def _refusable():
    """Silence is no refusal: a probe that was only slow would count as stopped."""
    try:
        yield
    except TimeoutError:
        raise
    except OSError:
        pass


def _deliver(client, data):
    """Returns once the other side has finished with it."""
    client.sendall(data)
    client.shutdown(socket.SHUT_WR)
    servers.capture(client)


class Client:
    """Sends from `place`, which has a `proxy` unless there is no fence.

    A stream goes to `address`, or to `host` through the proxy, as all do if `is_proxied`.
    `machine` is the address of the machine that runs fwctl.
    """

    def __init__(self, place, machine, is_proxied=False):
        self._place, self.machine, self._is_proxied = place, machine, is_proxied

    def direct(self, _host, port, data, address):
        with _refusable(), wire.connect(self._place, address, port) as client:
            _deliver(client, data)

    def by_connect(self, *arguments):
        self._through(wire.tunnel, *arguments)

    def by_socks5(self, *arguments):
        self._through(socks.tunnel, *arguments)

    def stream(self, *arguments):
        (self.by_connect if self._is_proxied else self.direct)(*arguments)

    def _through(self, tunnel, host, port, data, address):
        """The data follows whatever the proxy answers."""
        if not hasattr(self._place, "proxy"):
            return self.direct(host, port, data, address)
        client, _ = tunnel(self._place, host, port)
        with _refusable(), client:
            _deliver(client, data)

    def secure(self, site, data):
        """Sends inside real TLS, to whoever answers for the site."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        plain = (wire.tunnel(self._place, site.name, 443)[0] if self._is_proxied
                 else wire.connect(self._place, site.ipv4, 443))
        with context.wrap_socket(plain, server_hostname=site.name) as client:
            wire.exchange(client, data)

    def datagram(self, address, port, data, kind=socket.SOCK_DGRAM, protocol=0):
        with _refusable(), self._place.socket(family_of(address), kind, protocol) as client:
            client.sendto(data, (address, port))

    def ask(self, message, server=RESOLVER, over_tcp=False):
        kind = socket.SOCK_STREAM if over_tcp else socket.SOCK_DGRAM
        with wire.connect(self._place, server, 53, kind) as client:
            client.send(hello.vector(2, message.to_wire()) if over_tcp else message.to_wire())
            assert client.recv(1)

    def resolve(self, name):
        """A proxy's client leaves that to the proxy."""
        kinds = [] if self._is_proxied else ["A", "AAAA"]
        return [address for kind in kinds
                for address in wire.resolve(self._place, name, kind, server=RESOLVER)]


class FarEnd:
    """Every byte that reaches the internet or a port of the host, and the web server's log."""

    def __init__(self, internet, host, host_port):
        self._internet, self._host = internet, host
        self._data = []
        self._tap = internet.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(ETH_P_ALL))
        self._tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        self._tap.setblocking(False)
        host.serve(lambda connection: self._data.append(connection.recv(65536)), port=host_port)

    def close(self):
        self._tap.close()

    def has(self, trace):
        if isinstance(trace, Packet):
            return trace in self._host.packets.all()
        with contextlib.suppress(BlockingIOError):
            while True:
                self._data.append(self._tap.recv(65536))
        decrypted = str(self._internet.web.requests()).encode()
        return any(trace in data for data in [*self._data, decrypted])

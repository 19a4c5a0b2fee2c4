"""HTTP/1.1 and HTTP/2 clients over TLS, which send whatever a test tells them to.

Header fields are written "name: value", in both versions.
"""

import collections
import contextlib
import functools
import http.client
import itertools
import ssl
from typing import NamedTuple

import hpack
from hyperframe import frame

from . import wire
from .plan import ALLOWED

HTTP1, HTTP2 = "http/1.1", "h2"
VERSIONS = [HTTP1, HTTP2]

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
LARGEST_WINDOW, FIRST_WINDOW, LARGEST_FRAME = 2 ** 31 - 1, 65535, 16384
CANCEL = 8


class Response(NamedTuple):
    """`status` is None if the request was cut off. The names of `headers` are in lower case."""
    status: int | None
    headers: dict = {}
    body: str = ""


@functools.lru_cache(maxsize=4)
def _roots(sandbox):
    script = 'cat "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}"'
    return sandbox.run("sh", "-c", script).check().stdout


def secure(sandbox, version, name=ALLOWED.name, port=443, tunnel=False, address=ALLOWED.ipv4):
    """A TLS socket, verified against the roots that the workload has."""
    if tunnel:
        client, response = wire.tunnel(sandbox, name, port)
        assert response.status == 200, response
    else:
        client = wire.connect(sandbox, address, port)
    context = ssl.create_default_context(cadata=_roots(sandbox))
    context.set_alpn_protocols([version])
    return context.wrap_socket(client, server_hostname=name)


def is_decrypted(client):
    """Whether the certificate that a TLS socket was shown is not from the lab's authority."""
    return (("organizationName", "fwctl lab"),) not in client.getpeercert()["issuer"]


def connect(sandbox, version, name=ALLOWED.name, port=443, **options):
    """An Http1 or an Http2. The options are secure()'s."""
    kind = Http2 if version == HTTP2 else Http1
    return kind(secure(sandbox, version, name, port, **options),
                name if port == 443 else f"{name}:{port}")


class Client:
    def __init__(self, client, host):
        self.socket, self.host = client, host

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def offer(self, data):
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            self.socket.sendall(data)


class Http1(Client):
    """Works on a plain socket too."""

    def ask(self, target):
        """Sends a GET, and leaves its response unread."""
        self.offer(wire.request(self.host, target=target))

    def fetch(self, method="GET", target="/", *fields, host=None, body=b""):
        if body:
            fields += (f"content-length: {len(body)}",)
        self.offer(wire.request(host or self.host, *fields, method=method, target=target) + body)
        return self.response(method)

    def post_with_trailers(self, body, trailers, *fields):
        self.offer(wire.request(self.host, "transfer-encoding: chunked", *fields, method="POST")
                   + b"%x\r\n%s\r\n" % (len(body), body)
                   + "\r\n".join(["0", *trailers, "", ""]).encode())
        return self.response()

    def response(self, method="GET"):
        try:
            with http.client.HTTPResponse(self.socket, method=method) as response:
                response.begin()
                headers = {name.lower(): value for name, value in response.getheaders()}
                return Response(response.status, headers, response.read().decode())
        except (ConnectionError, ssl.SSLError, http.client.IncompleteRead):
            return Response(None)


class Http2(Client):
    """Keeps to no limit of the peer's, so bodies must fit the first window.

    `resets` has the error code of each stream that the peer reset, `bodies` what has come on each,
    `frames` the types of its frames, and `goaway` the peer's GOAWAY frame.
    """

    def __init__(self, client, host):
        super().__init__(client, host)
        assert client.selected_alpn_protocol() == HTTP2
        self.settings, self.resets, self.goaway = {}, {}, None
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        self._numbers = itertools.count(1, 2)
        self._headers = collections.defaultdict(dict)
        self.bodies = collections.defaultdict(bytes)
        self.frames = collections.defaultdict(list)
        self._ended = set()
        self.offer(PREFACE)
        self.send(frame.SettingsFrame(0, {frame.SettingsFrame.INITIAL_WINDOW_SIZE: 1 << 30}))
        self.send(frame.WindowUpdateFrame(0, LARGEST_WINDOW - FIRST_WINDOW))

    def head(self, method="GET", target="/", *fields, host=None):
        return [f":method: {method}", ":scheme: https", f":authority: {host or self.host}",
                f":path: {target}", *fields]

    def ask(self, target):
        return self.start(self.head("GET", target))

    def start(self, fields, end=True):
        """Opens a stream, and returns its number."""
        stream = next(self._numbers)
        self.send_fields(stream, fields, end)
        return stream

    def send_fields(self, stream, fields, end=True):
        pairs = [field.encode("latin-1").split(b": ", 1) for field in fields]
        flags = ["END_HEADERS", "END_STREAM"] if end else ["END_HEADERS"]
        self.send(frame.HeadersFrame(stream, self._encoder.encode(map(tuple, pairs)), flags=flags))

    def send_body(self, stream, body, end=True):
        for place in range(0, len(body), LARGEST_FRAME):
            last = end and place + LARGEST_FRAME >= len(body)
            self.send(frame.DataFrame(stream, body[place:place + LARGEST_FRAME],
                                      flags=["END_STREAM"] if last else []))

    def reset(self, stream):
        self.send(frame.RstStreamFrame(stream, CANCEL))

    def fetch(self, method="GET", target="/", *fields, host=None, body=b""):
        if body:
            fields += (f"content-length: {len(body)}",)
        stream = self.start(self.head(method, target, *fields, host=host), end=not body)
        self.send_body(stream, body)
        return self.response(stream)

    def post_with_trailers(self, body, trailers, *fields):
        stream = self.start(self.head("POST", "/", *fields), end=False)
        self.send_body(stream, body, end=False)
        self.send_fields(stream, trailers)
        return self.response(stream)

    def response(self, stream):
        self.read_until(lambda: stream in self._ended or stream in self.resets)
        if stream not in self._ended:
            return Response(None)
        headers = self._headers[stream]
        return Response(int(headers[":status"]), headers, self.bodies[stream].decode())

    def read_until(self, condition):
        """Reads frames until the condition holds, or the connection ends."""
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            while not condition() and len(header := wire.read(self.socket, 9)) == 9:
                received, length = frame.Frame.parse_frame_header(memoryview(header))
                received.parse_body(memoryview(wire.read(self.socket, length)))
                self._take(received)

    def _take(self, received):
        self.frames[received.stream_id].append(type(received))
        match received:
            case frame.SettingsFrame() if "ACK" not in received.flags:
                self.settings |= received.settings
                self.send(frame.SettingsFrame(0, flags=["ACK"]))
            case frame.HeadersFrame():
                self._headers[received.stream_id].update(self._decoder.decode(received.data))
            case frame.DataFrame():
                self.bodies[received.stream_id] += received.data
            case frame.RstStreamFrame():
                self.resets[received.stream_id] = received.error_code
            case frame.GoAwayFrame():
                self.goaway = received
        if "END_STREAM" in received.flags:
            self._ended.add(received.stream_id)

    def send(self, sent):
        self.offer(sent.serialize())

"""An HTTPS server for one test, which keeps each request that reaches it."""

import contextlib
import dataclasses
import http.client
import socket
import ssl
import threading

import h2.config
import h2.connection
import h2.events
import h2.exceptions

from .https import HTTP1, HTTP2
from .plan import ALLOWED, OTHER, UNDER_WILD
from .waiting import TIMEOUT, wait_until

# TLS by default, and free for a test's own server.
PORT = 8443

BODY = "hello from the origin\n"


@dataclasses.dataclass
class Request:
    """The names in `fields` are in lower case. `body` is as much as has arrived.

    In HTTP/2, `connection` is equal for the requests of one connection, and `is_reset` says that
    the peer reset the stream.
    """
    version: str
    method: str
    target: str
    fields: list
    body: bytes = b""
    trailers: list = dataclasses.field(default_factory=list)
    is_whole: bool = False
    stream: int = 0
    connection: object = None
    is_reset: bool = False

    def values(self, name):
        return [value for key, value in self.fields if key == name]


def greet(_request):
    return [], [BODY.encode()]


class Origin:
    """Speaks one version of HTTP, on PORT of every address.

    `answer(request)` gives a response's fields, the pieces of its body, and its status unless that
    is 200; or None, to leave the request unanswered; or bytes to send as they are;
    or, in HTTP/2, a code to reset the stream with. A piece is sent before the next is asked for.
    `settings` are for HTTP/2. No handshake is answered while `may_shake_hands` is cleared.
    """

    def __init__(self, internet, version=HTTP1, answer=greet, identity=None, settings=None):
        self.requests = []
        self.may_shake_hands = threading.Event()
        self.may_shake_hands.set()
        self._settings = settings
        self._answer = answer
        self._speak = self._speak_http2 if version == HTTP2 else self._speak_http1
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.set_alpn_protocols([version])
        self._context.load_cert_chain(*identity or internet.authority.issue(
            ALLOWED.name, OTHER.name, UNDER_WILD.name))
        self.server = internet.serve(self._serve, port=PORT)

    def finished(self):
        """The requests, once every connection has ended."""
        wait_until(lambda: len(self.server.results) == len(self.server.visits),
                   "the origin's connections to end")
        return self.requests

    def _serve(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.may_shake_hands.wait(2 * TIMEOUT)
        # Wrapping takes the socket over, and the Server needs its own to cut the connection.
        with self._context.wrap_socket(connection.dup(), server_side=True) as secured:
            self._speak(secured)

    def _speak_http1(self, connection):
        with connection.makefile("rb") as stream, contextlib.suppress(EOFError):
            while line := stream.readline():
                method, target, _ = line.decode("latin-1").split(" ")
                request = Request(HTTP1, method, target, _read_fields(stream))
                self.requests.append(request)
                _read_body(stream, request)
                answer = self._answer(request)
                if isinstance(answer, bytes):
                    connection.sendall(answer)
                elif answer:
                    _send_chunked(connection, *answer)

    def _speak_http2(self, connection):
        session = h2.connection.H2Connection(
            h2.config.H2Configuration(client_side=False, header_encoding="latin-1"))
        session.initiate_connection()
        if self._settings:
            session.update_settings(self._settings)
        streams = {}
        while data := connection.recv(65536):
            for event in session.receive_data(data):
                self._take(connection, session, streams, event)
            connection.sendall(session.data_to_send())

    def _take(self, connection, session, streams, event):
        match event:
            case h2.events.RequestReceived(stream_id=stream, headers=fields):
                named = dict(fields)
                streams[stream] = Request(HTTP2, named[":method"], named[":path"], list(fields),
                                          stream=stream, connection=session)
                self.requests.append(streams[stream])
            case h2.events.DataReceived(stream_id=stream):
                streams[stream].body += event.data
                session.acknowledge_received_data(event.flow_controlled_length, stream)
            case h2.events.TrailersReceived(stream_id=stream):
                streams[stream].trailers = list(event.headers)
            case h2.events.StreamReset(stream_id=stream) if stream in streams:
                streams[stream].is_reset = True
            case h2.events.StreamEnded(stream_id=stream):
                streams[stream].is_whole = True
                answer = self._answer(streams[stream])
                if isinstance(answer, int):
                    session.reset_stream(stream, answer)
                elif isinstance(answer, bytes):
                    connection.sendall(session.data_to_send() + answer)
                elif answer:
                    with contextlib.suppress(h2.exceptions.ProtocolError):
                        _send_frames(connection, session, stream, *answer)


def _read_fields(stream):
    return [(name.lower(), value) for name, value in http.client.parse_headers(stream).items()]


def _read_some(stream, request, size):
    data = stream.read(size)
    request.body += data
    if len(data) < size:
        raise EOFError


def _read_chunk_size(stream):
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return int(line.split(b";")[0], 16)


def _read_body(stream, request):
    if request.values("transfer-encoding"):
        while size := _read_chunk_size(stream):
            _read_some(stream, request, size)
            stream.readline()
        request.trailers = _read_fields(stream)
    for length in request.values("content-length"):
        _read_some(stream, request, int(length))
    request.is_whole = True


def _send_chunked(connection, fields, pieces, status=200):
    lines = [f"HTTP/1.1 {status} Lab", "Transfer-Encoding: chunked", *map(": ".join, fields)]
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    for piece in pieces:
        connection.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
    connection.sendall(b"0\r\n\r\n")


def _send_frames(connection, session, stream, fields, pieces, status=200):
    session.send_headers(stream, [(":status", str(status)), *fields])
    for piece in pieces:
        session.send_data(stream, piece)
        connection.sendall(session.data_to_send())
    session.end_stream(stream)

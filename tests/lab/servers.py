"""Small TCP servers that run as threads of the test process, and handlers for them."""

import base64
import contextlib
import hashlib
import re
import socket
import threading

from .waiting import wait_until

GREETING = b"220 lab ready\r\n"


class Server:
    """Calls handler(socket) in a thread for each connection, and keeps what it returns.

    `visits` lists the address that each connection was made to. A handler that ends with an
    OSError has that as its result.
    """

    def __init__(self, listener, handler):
        self.port = listener.getsockname()[1]
        self.visits = []
        self.results = []
        self._listener = listener
        self._handler = handler
        self._open = set()
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self._open.add(connection)
                self.visits.append(connection.getsockname()[0].removeprefix("::ffff:"))
                threading.Thread(target=self._handle, args=[connection], daemon=True).start()

    def _handle(self, connection):
        with connection:
            try:
                result = self._handler(connection)
            except OSError as error:
                result = error
        self._open.discard(connection)
        self.results.append(result)

    def result(self, index=0):
        """Waits for this many connections to have ended, and returns the handler's result."""
        wait_until(lambda: len(self.results) > index, f"a connection to port {self.port} to end")
        return self.results[index]

    def received(self):
        """For `capture` servers: all that was sent, once every connection has ended."""
        wait_until(lambda: len(self.results) == len(self.visits), "the connections to end")
        return b"".join(self.results)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def echo(connection):
    while data := connection.recv(65536):
        connection.sendall(data)


def speak_first(connection):
    """Greets, as SMTP and MySQL do, then echoes."""
    connection.sendall(GREETING)
    echo(connection)


def capture(connection):
    """Says nothing, and returns what it was sent up to the end of the stream or a reset."""
    chunks = []
    with contextlib.suppress(ConnectionResetError):
        while data := connection.recv(65536):
            chunks.append(data)
    return b"".join(chunks)


def answer_after_end(connection):
    """Reads until the client half-closes, and only then sends it all back."""
    connection.sendall(capture(connection))


def half_close_first(connection):
    """Greets and half-closes, then captures."""
    connection.sendall(GREETING)
    connection.shutdown(socket.SHUT_WR)
    return capture(connection)


def read_head(connection):
    """Reads an HTTP head, and not a byte more. Returns what there was if the stream ends."""
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return head


def capture_http(connection):
    """Answers each HTTP head with an empty 200, and returns what it was sent."""
    heads = []
    with contextlib.suppress(ConnectionError):
        while head := read_head(connection):
            heads.append(head)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    return b"".join(heads)


def websocket_echo(connection):
    """RFC 6455, for frames of up to 125 bytes."""
    key = re.search(rb"(?i)\nsec-websocket-key: *(\S+)", read_head(connection))
    if not key:
        return
    digest = hashlib.sha1(key[1] + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()
    connection.sendall(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n"
                       b"Connection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n"
                       % base64.b64encode(digest))
    with connection.makefile("rb") as stream:
        while len(header := stream.read(6)) == 6:
            opcode, length, mask = header[0], header[1] & 0x7f, header[2:]
            payload = bytes(byte ^ mask[i % 4] for i, byte in enumerate(stream.read(length)))
            connection.sendall(bytes([opcode, length]) + payload)

"""Builds TLS ClientHellos byte by byte (RFC 8446 §4.1.2), sound ones and unsound ones."""

import struct

ALERT, HANDSHAKE = 21, 22
ACCESS_DENIED = 49
MAX_RECORD = 1 << 14


def vector(width, data):
    return len(data).to_bytes(width, "big") + data


def extension(kind, data):
    return struct.pack("!H", kind) + vector(2, data)


def server_name(*names):
    entries = (b"\0" + vector(2, name.encode("latin-1")) for name in names)
    return extension(0, vector(2, b"".join(entries)))


def padding(size):
    return extension(21, bytes(size))


def post_quantum_key_share():
    """An X25519MLKEM768 share, which alone nearly fills a segment."""
    return extension(51, vector(2, b"\x11\xec" + vector(2, bytes(1216))))


def dummy_ech():
    """An outer encrypted_client_hello that no server can open, as Chromium sends."""
    return extension(0xfe0d, b"\0\0\1\0\1\x2a" + vector(2, bytes(32)) + vector(2, bytes(176)))


def message(*extensions):
    """A handshake message with these extensions, and enough others for the lab's web server."""
    p256, ecdsa_sha256, ecdhe_ecdsa_aes128_gcm = b"\x00\x17", b"\x04\x03", b"\xc0\x2b"
    needed = extension(10, vector(2, p256)) + extension(13, vector(2, ecdsa_sha256))
    body = (b"\3\3" + bytes(range(32)) + vector(1, b"") + vector(2, ecdhe_ecdsa_aes128_gcm)
            + vector(1, b"\0") + vector(2, needed + b"".join(extensions)))
    return b"\1" + vector(3, body)


def records(data, size=MAX_RECORD):
    """Handshake bytes, in records of at most this size."""
    return b"".join(bytes([HANDSHAKE, 3, 1]) + vector(2, data[start:start + size])
                    for start in range(0, len(data), size))


def for_name(name, *extensions):
    """The usual case: a whole hello, with one name after any other extensions."""
    return records(message(*extensions, server_name(name)))

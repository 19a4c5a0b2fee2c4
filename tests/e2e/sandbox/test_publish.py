"""`--publish` opens a sandbox's port on the host's loopback, and no other."""

import os
import socket
import threading

import pytest

from lab import servers, wire
from lab.fwctl import allow
from lab.plan import family_of

PORT, OTHER_PORT = 3000, 3001


def listen(sandbox, address, port=PORT):
    listener = sandbox.socket(family_of(address))
    listener.bind((address, port))
    listener.listen()
    return servers.Server(listener, servers.echo)


def is_refused(machine, address, port):
    with machine.socket(family_of(address)) as client:
        return client.connect_ex((address, port)) != 0


@pytest.mark.parametrize("inside", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("outside", ["127.0.0.1", "::1"])
def test_a_published_port_reaches_a_listener_on_either_family(fwctl, host, inside, outside):
    listen(fwctl.sandbox("--publish", str(PORT)), inside)
    data = os.urandom(3_000_000)
    with wire.connect(host, outside, PORT) as client:
        def send():
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
        threading.Thread(target=send).start()
        assert wire.read(client, len(data) + 1) == data


def test_nothing_else_is_opened(fwctl, host, internet):
    sandbox = fwctl.sandbox("--publish", str(PORT))
    listen(sandbox, "0.0.0.0")
    listen(sandbox, "0.0.0.0", OTHER_PORT)
    assert not is_refused(host, "127.0.0.1", PORT)
    assert is_refused(host, "127.0.0.1", OTHER_PORT)
    assert is_refused(host, host.ipv4, PORT)
    assert sandbox.log.records(event="start", published=[PORT])
    sandbox.stop()
    assert is_refused(host, "127.0.0.1", PORT)


def test_a_visitor_is_reset_while_nothing_listens(fwctl, host):
    fwctl.sandbox("--publish", str(PORT))
    with pytest.raises(ConnectionResetError):
        wire.connect(host, "127.0.0.1", PORT).recv(1)


@pytest.mark.parametrize("flags, words", [
    (["--publish", str(PORT)], "Address already in use"),
    (["--publish", "1023"], "fwctl itself uses it"),
    (["--publish", "4000", *allow("localhost:4000")], "lead back to itself"),
    (["--publish", "3000:http"], "is not a port"),
])
def test_a_port_that_cannot_be_published_stops_the_run(fwctl, host, flags, words):
    with host.socket() as taken:
        taken.bind(("127.0.0.1", PORT))
        taken.listen()
        result = fwctl.run(*flags, "echo", "ran")
    assert (result.status, result.stdout) == (125, "")
    assert words in result.stderr

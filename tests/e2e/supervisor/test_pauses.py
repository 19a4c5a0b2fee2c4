"""The gate goes on serving during a seal and a reload, and neither is the weaker for it."""

import concurrent.futures
import contextlib
import ctypes
import fcntl
import os
import socket
import struct
import termios

import psutil

from lab import entrances, servers, wire
from lab.fwctl import GATE
from lab.plan import ALLOWED, OTHER, endpoint
from lab.waiting import wait_until

PIDFD_GETFD = 438
GATE_CHANNEL = 3
PAUSE_SIZE = 5
FILLER = [f"host{number}.example" for number in range(20_000)]


@contextlib.contextmanager
def stopped(process):
    process.suspend()
    try:
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED, f"{process} to stop")
        yield
    finally:
        process.resume()


def channel_of(gate):
    with open(os.pidfd_open(gate.pid), "rb") as handle:
        return socket.socket(
            fileno=ctypes.CDLL(None).syscall(PIDFD_GETFD, handle.fileno(), GATE_CHANNEL, 0))


def unread(gate):
    """The size of the first message that awaits the gate, and of all."""
    with channel_of(gate) as end:
        try:
            first = len(end.recv(4096, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        except BlockingIOError:
            return 0, 0
        return first, struct.unpack("i", fcntl.ioctl(end, termios.FIONREAD, bytes(4)))[0]


@contextlib.contextmanager
def in_mid_seal(gate, clock):
    """The gate has given the log's head, and the supervisor is stopped."""
    with contextlib.ExitStack() as stack:
        with stopped(gate):
            clock.jump(11)
            wait_until(lambda: any(unread(gate)), "the supervisor to ask for the log's head")
            stack.enter_context(stopped(gate.parent()))
        wait_until(lambda: not any(unread(gate)), "the gate to give it")
        yield


def test_the_gate_answers_while_the_supervisor_is_stopped_in_mid_seal(fwctl, host, clock):
    sandbox = fwctl.sandbox("--allow", ALLOWED.name, env=clock.env)
    assert entrances.by_dns(sandbox, ALLOWED.name)
    with in_mid_seal(sandbox.process.descendant(GATE), clock):
        assert entrances.by_sni(sandbox, ALLOWED.name)
        overtaking = sandbox.log.wait_for(event="connect")

    wait_until(lambda: any(seal["seq"] > overtaking["seq"]
                           for seal in sandbox.log.records(event="seal")), "another try")
    sandbox.stop()
    fwctl("verify", host.scratch / sandbox.log.path.name).check()


def test_a_seal_that_the_gate_is_slow_to_take_is_not_made_twice(fwctl, clock):
    sandbox = fwctl.sandbox("--allow", ALLOWED.name, env=clock.env)
    assert entrances.by_dns(sandbox, ALLOWED.name)
    gate = sandbox.process.descendant(GATE)

    def is_asked_again():
        first, total = unread(gate)
        return total > first or first == PAUSE_SIZE  # alone, if it gave up on the first answer

    with contextlib.ExitStack() as stack:
        with in_mid_seal(gate, clock):
            wait_until(lambda: gate.status() == psutil.STATUS_SLEEPING, "the gate to wait")
            stack.enter_context(stopped(gate))
        wait_until(is_asked_again, "another try")
    sandbox.log.wait_for(event="seal")
    sandbox.stop()
    assert [record["event"] for record in sandbox.log.records()][-4:] == [
        "dns", "seal", "end", "seal"]


def test_news_of_denials_leaves_room_for_the_gates_answers(fwctl):
    sandbox = fwctl.sandbox()
    assert not entrances.by_dns(sandbox, OTHER.name)
    gate = sandbox.process.descendant(GATE)
    with channel_of(gate) as end, stopped(gate.parent()):
        for name in FILLER[:400]:
            assert not entrances.by_dns(sandbox, name)
        [queued] = struct.unpack("i", fcntl.ioctl(end, termios.TIOCOUTQ, bytes(4)))
        assert 0 < queued < end.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) / 2


def test_verdicts_flip_at_once_and_at_the_record(fences):
    fence = fences.make("run").allow(ALLOWED.name, *FILLER).start()
    fence.allow(OTHER.name, *FILLER)
    is_new = []

    def ask():
        is_new.append(not entrances.by_dns(fence, ALLOWED.name))
        is_new.append(entrances.by_dns(fence, OTHER.name))

    ask()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        reload = pool.submit(fence.reload)
        while not reload.done():
            ask()
    reload.result().check()
    ask()
    assert is_new == sorted(is_new) and is_new[:2] + is_new[-2:] == [False, False, True, True]

    [flip] = fence.log.records(event="policy")
    assert {(record["host"], record["seq"] > flip["seq"])
            for record in fence.log.records(event="dns", verdict="allow")} == {
                (ALLOWED.name, False), (OTHER.name, True)}


def test_a_connection_that_awaits_its_recheck_carries_nothing(fences, internet):
    """The newest is cut first, and the oldest is written to as soon as that shows."""
    watched, crowd = internet.serve(servers.capture), internet.serve(servers.echo)
    fence = fences.make("run").allow(
        *(endpoint(OTHER.ipv4, server.port) for server in (watched, crowd))).start()
    oldest = wire.connect(fence, OTHER.ipv4, watched.port)
    oldest.sendall(b"before")
    wait_until(lambda: watched.visits, "the first connection")
    others = []
    for _ in range(400):
        others.append(wire.connect(fence, OTHER.ipv4, crowd.port))
        assert wire.echoes(others[-1])

    with concurrent.futures.ThreadPoolExecutor() as pool:
        reload = pool.submit(fence.allow(ALLOWED.name).reload)
        assert wire.has_ended(others[-1])
        wire.offer(oldest, b"after")
    reload.result().check()
    assert len(fence.log.records(event="close")) == len(others) + 1
    assert watched.received() == b"before"
    for client in oldest, *others:
        client.close()

"""`fwctl up --accept` and `--connect`, and a root in the container that speaks for itself."""

import contextlib
import json
import os
import signal
import socket
import struct

import pytest

from lab import servers, wire
from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.fence_network import Container
from lab.plan import ALLOWED, DENIED, WILD
from lab.waiting import TIMEOUT, wait_until

HELLO, RULES, READY, REFUSED = range(0x66770001, 0x66770005)
DNS_UDP, DNS_TCP, TRANSPARENT, EXPLICIT, NFLOG, DENIALS, METRICS, OWNERS = range(8)


@pytest.fixture
def fence(fences):
    return fences.make("split").allow(ALLOWED.name)


class Impostor:
    """Root in `place`, which speaks to the fence's socket in the place of the inside half."""

    def __init__(self, fence, place):
        self.place, self.proxy = place, ("127.0.0.1", 3128)
        self.connection = place.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.connection.settimeout(TIMEOUT)
        folder = os.open(fence.path.parent, os.O_PATH)
        self.connection.connect(f"/proc/self/fd/{folder}/{fence.path.name}")
        os.close(folder)
        with place._entered("net"):
            self.dialer, self.far_dialer = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.socket = place.socket

    def send(self, kind, data, *files):
        socket.send_fds(self.connection, [struct.pack("I", kind) + bytes(data)],
                        [file.fileno() for file in files])

    def hear(self):
        """Takes the rules, and returns the next other message's type."""
        while True:
            message, descriptors, _, _ = socket.recv_fds(self.connection, 8192, 8)
            kind = struct.unpack("I", message[:4])[0] if message else None
            if kind == RULES:
                os.eventfd_write(descriptors[1], 1)
            for descriptor in descriptors:
                assert "socket" not in os.readlink(f"/proc/self/fd/{descriptor}")
                os.close(descriptor)
            if kind != RULES:
                return kind

    def attach(self):
        self.listener = listening(self.place, 3128)
        self.send(HELLO, [EXPLICIT], self.listener, self.far_dialer)
        assert self.hear() == READY
        return self

    def reaches(self, name):
        client, response = wire.tunnel(self, name, 80)
        with client:
            return response.status == 200


def listening(place, port=0):
    listener = place.listen("127.0.0.1", port)
    listener.setblocking(False)
    return listener


def lingering(place):
    listener = listening(place)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 1000))
    return listener


def test_the_gate_serves_a_container_with_no_network(fence, witness):
    fence.start()
    assert passes(fence, ALLOWED.name) == EVERYWHERE
    assert passes(fence, DENIED.name) == NOWHERE
    witness.assert_closed(fence)
    assert "already" in fence.connect().wait().stderr
    [start] = fence.log.records(event="start", placement="split")
    assert start["boundaries"] == {"network": {"interfaces": ["lo"]}}


def test_mistakes_are_named(fence, fences, fwctl, host):
    assert "fwctl up --accept" in fence.connect().wait().stderr
    assert "NET_ADMIN" in fence.place.run("setpriv", "--bounding-set=-net_admin", fwctl.program,
                                          "up", "--connect", fence.path).stderr
    fence.listen()
    assert "--network none" in fence.connect(fences.container(fences.lan())).wait().stderr
    for flags in (["--connect", "s", "--allow", ALLOWED.name], ["--accept", "s", "--devcontainer"],
                  ["--accept", "s", "--pid", "1"], ["--devcontainer", "--listen", "127.0.0.1:1"],
                  ["--accept", "s" * 200]):
        assert fwctl("up", *flags).status == 2
    file = host.put("file", "kept")
    assert "is in use" in fwctl("up", "--accept", file).stderr
    assert file.read_text() == "kept"
    assert "init --devcontainer" in fwctl("up", "--devcontainer").stderr


def test_wrong_messages_and_descriptors_get_no_sandbox(fence, fences, host):
    fence.listen()
    box, neighbour = fence.place, fences.container()
    file = open(host.put(host.scratch / "file", ""))
    wrong = [
        lambda dialer: (0, b""),
        lambda dialer: (HELLO + 100, [EXPLICIT], listening(box), dialer),
        lambda dialer: (HELLO, b"", dialer),
        lambda dialer: (HELLO, bytes(5000), dialer),
        lambda dialer: (HELLO, [EXPLICIT] * 39, *[listening(box)] * 39, dialer),
        lambda dialer: (HELLO, [EXPLICIT] * 31, *[listening(box)] * 31, dialer),
        lambda dialer: (HELLO, [EXPLICIT, EXPLICIT], listening(box), dialer),
        lambda dialer: (HELLO, [EXPLICIT], listening(box), file),
        lambda dialer: (HELLO, [EXPLICIT], file, dialer),
        lambda dialer: (HELLO, [EXPLICIT], box.socket(), dialer),
        lambda dialer: (HELLO, [EXPLICIT], box.listen("127.0.0.1"), dialer),
        lambda dialer: (HELLO, [EXPLICIT], lingering(box), dialer),
        lambda dialer: (HELLO, [EXPLICIT], listening(host), dialer),
        lambda dialer: (HELLO, [EXPLICIT], listening(neighbour), dialer),
        *(lambda dialer, kind=kind: (HELLO, [kind], listening(box), dialer)
          for kind in (DNS_UDP, NFLOG, METRICS, 255)),
        lambda dialer: (HELLO, [DENIALS], file, dialer),
        lambda dialer: (HELLO, [OWNERS], dialer, dialer),
    ]
    for number, make in enumerate(wrong):
        impostor = Impostor(fence, box)
        impostor.send(*make(impostor.far_dialer))
        assert impostor.hear() == REFUSED, number
    assert Impostor(fence, host).hear() == REFUSED
    assert fence.log.records() == [] and host.packets.all() == []

    impostor = Impostor(fence, box).attach()
    assert not impostor.reaches(DENIED.name) and host.packets.all() == []
    assert impostor.reaches(ALLOWED.name)


@pytest.mark.parametrize("misdeed", ["message", "blocking", "shutdown"])
def test_a_container_that_misbehaves_later_ends_its_own_sandbox(fence, misdeed):
    impostor = Impostor(fence.listen(), fence.place).attach()
    if misdeed == "message":
        impostor.send(HELLO, [EXPLICIT], lingering(fence.place), impostor.far_dialer)
    elif misdeed == "blocking":
        impostor.listener.setblocking(True)
    else:
        impostor.listener.shutdown(socket.SHUT_RDWR)
    fence.log.wait_for(event="end")
    wait_until(lambda: fence.control("verify", fence.log_path).status == 0, "the seal")


def test_a_live_sandbox_is_not_displaced(fence, fences):
    fence.start()
    for place in (fence.place, fences.container()):
        impostor = Impostor(fence, place)
        impostor.send(HELLO, [EXPLICIT], listening(place), impostor.far_dialer)
    assert passes(fence, ALLOWED.name) == EVERYWHERE
    assert len(fence.log.records(event="start")) == 1 and not fence.log.records(event="end")


def test_only_the_host_refills_a_budget(fence, fences):
    def names_that_pass(*labels):
        return [label for label in labels if wire.resolve(fence, f"{label}.{WILD.name}")]

    def end(inside, count):
        inside.popen.kill()
        inside.wait()
        fence.log.wait_for_many(count, event="end")

    fence.write(json.dumps({"network": {"allow": [f"*.{WILD.name}"],
                                        "wildcard_budget": {"names": 1}}}))
    inside = fence.up().connect()
    assert names_that_pass("a", "b") == ["a"]
    end(inside, 1)
    assert "its sandbox has ended" in fence.connect().wait().stderr

    fence.place = fences.container()
    inside = fence.connect()
    assert names_that_pass("b", "a") == ["a"]
    end(inside, 2)
    assert fence.up().connect().running
    assert names_that_pass("b", "a") == ["b"]


@pytest.mark.slow
def test_an_inside_half_that_does_not_answer_cannot_hold_a_denial_back(fence, host):
    port = host.serve(servers.echo, "127.0.0.1").port
    fence.start().inside.popen.send_signal(signal.SIGSTOP)
    assert passes(fence, ALLOWED.name) == EVERYWHERE
    reload = fence.allow(f"localhost:{port}").reload()
    assert reload.status == 1 and "localhost rules do not work yet" in reload.stderr
    assert passes(fence, ALLOWED.name) == NOWHERE
    fence.inside.popen.send_signal(signal.SIGCONT)
    fence.reload().check()
    assert wire.echoes(wire.connect(fence, "127.0.0.1", port))


def test_a_published_port_takes_only_a_tcp_socket(fence, host):
    fence.write(json.dumps({"network": {"publish": [8000]}}))
    impostor = Impostor(fence.listen(), fence.place).attach()
    server = fence.place.serve(servers.echo, "127.0.0.1")
    for is_right in (False, True):
        visitor = wire.connect(host, "127.0.0.1", 8000)
        request, descriptors, _, _ = socket.recv_fds(impostor.dialer, 100, 8)
        assert (request, descriptors) == (struct.pack("I", 8000), [])
        answer = wire.connect(fence, "127.0.0.1", server.port) if is_right else impostor.dialer
        socket.send_fds(impostor.dialer, [request], [answer.fileno()])
        assert wire.echoes(visitor) if is_right else wire.has_ended(visitor)


def test_a_network_that_is_connected_later_is_on_the_record(fence, host):
    fence.start()
    host.shell("ip link add port type veth peer name eth0 netns $1", fence.place.pid)
    fence.log.wait_for(event="interface", holds=False)
    assert "besides lo" in fence.control("status").stdout and not fence.is_serving()
    fence.stop()
    assert "CHANGED at the end" in fence.control("verify").stdout


ENGINE = """
ip link add docker0 up type bridge
ip address add 172.17.0.1/16 dev docker0
for i in $(seq 20); do ip link add veth$i up master docker0 type veth peer name eth$i netns $1; done
"""


def end_from_inside(fence):
    """As a container's stop does, which leaves the host no process to ask about."""
    fence.inside.popen.terminate()
    fence.log.wait_for(event="end")
    fence.stop()


def test_an_engine_in_the_container_is_no_fault(fence):
    with contextlib.closing(Container(fence.start().place)) as inner:
        fence.place.shell(ENGINE, inner.pid)
        fence.control("status").check()
        end_from_inside(fence)
    assert "unchanged at the end: interfaces lo" in fence.control("verify").check().stdout
    assert fence.log.records(event="interface") == []


@pytest.mark.parametrize("far_end, name, then", [
    ("host", "vethout", "ip link set vethout up master docker0"),
    ("neighbour", "eth0", "ip link set eth0 up master docker0"),
    ("neighbour", "vethout", "ip address add 192.0.2.2/24 dev vethout")])
def test_an_engine_hides_no_network_that_is_connected(fence, fences, host, far_end, name, then):
    place = fence.start().place
    with contextlib.closing(Container(place)) as inner:
        place.shell(ENGINE, inner.pid)
        far = {"host": "", "neighbour": f"netns {fences.container().pid}"}[far_end]
        host.shell(f"ip link add port {far} type veth peer name {name} netns {place.pid}")
        place.shell(then)
        fence.log.wait_for(event="interface", holds=False)
        end_from_inside(fence)
    assert "CHANGED at the end" in fence.control("verify").stdout


def test_roots_supervisor_cannot_load_a_module_that_an_interface_names(fences, host, program):
    net_admin, sys_module = 1 << 12, 1 << 16
    fences.as_root("up", "--accept=/run/gate", f"--allow={ALLOWED.name}").check()
    inside = fences.container().start(program, "up", "--connect=/run/gate", "--foreground")
    wait_until(lambda: " is up" in inside.stderr, lambda: f"{inside}")
    pid = json.loads(fences.as_root("status", "--json").check().stdout)["pid"]
    status = host.run("grep", "CapEff", f"/proc/{pid}/status").check().stdout
    fences.as_root("down").check()
    assert not int(status.split()[1], 16) & (net_admin | sys_module)


def test_a_runtime_socket_in_the_container_is_warned_of(fence, host):
    with socket.socket(socket.AF_UNIX) as runtime:
        runtime.bind(str(host.path("/run/docker.sock")))
    assert "/run/docker.sock is a container runtime's socket" in fence.start().inside.stderr


def test_a_host_port_that_is_taken_is_named_on_both_sides(fence, host):
    port = host.serve(servers.echo, "127.0.0.1").port
    fence.write(json.dumps({"network": {"publish": [port]}}))
    assert f"cannot publish port {port}" in fence.listen().connect().wait().stderr
    assert "restart it" in fence.connect().wait().stderr
    assert f"cannot publish port {port}" in fence.control("status").stdout

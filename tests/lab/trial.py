"""A live fwctl to do harm to, and the one check that follows every fault.

Each attempt uses a name of its own under wild.example, so whatever reaches the far end can be
matched to its record.
"""

import contextlib
import ctypes
import itertools
import json
import os
import pathlib
import random
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from . import mishaps as shim
from . import prober, servers, traffic
from .audit import AuditLog
from .fence import PROXY_PORT, READY, AsRoot
from .fwctl import GATE, INIT
from .plan import DENIED, INTRANET, UNDER_WILD, WILD
from .serve import READY as LISTENING
from .serve import Issuer
from .waiting import TIMEOUT, select, wait_until

PLACEMENTS = ["run", "up", "serve"]

# FAULT_SEED chooses other moments, and FAULT_EFFORT multiplies their number.
SEED = os.environ.get("FAULT_SEED", "1")
EFFORT = int(os.environ.get("FAULT_EFFORT", "1"))

# How long a client waits while a fault is in force. No test depends on its being enough.
SHORT_PATIENCE = 0.3

RUN_PROXY_PORT = 1023

_libc = ctypes.CDLL(None, use_errno=True)


class _Socket(socket.socket):
    patience = TIMEOUT

    def settimeout(self, seconds):
        super().settimeout(seconds and min(seconds, self.patience))


def pid_on_host(process):
    """The pid that a psutil.Process of fwctl's has on its lab host."""
    status = pathlib.Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("NSpid:")[2].partition("\n")[0].split()[-1])


class Trial:
    """Like a Sandbox it has `socket()`, `proxy`, `log` and `process`. Threads may share it.

    `policy`, `flags` and `log_path` may be changed before start().
    """

    def __init__(self, fwctl, host, internet, placement):
        self.placement = placement
        self._host, self._internet = host, internet
        self.control = AsRoot(fwctl) if placement == "up" else fwctl
        self.echo = internet.serve(servers.echo)
        self.kinds = traffic.EXPLICIT | ({} if placement == "serve" else traffic.CAPTURED)
        self.proxy = "127.0.0.1", RUN_PROXY_PORT if placement == "run" else PROXY_PORT
        self.policy = self._usual_policy()
        self.log_path = host.scratch / "trial.jsonl"
        self.flags, self.token, self.process = [], None, None
        if placement == "serve":
            self.issuer = Issuer(host, "issuer")
            self.token = self.issuer.token()
            self.flags += ["--token-key", self.issuer.public]
        self._names = itertools.count()
        self._thread = threading.local()
        self._networks = []

    def _usual_policy(self):
        rules = [{"ports": [traffic.PLAIN_PORT]},
                 {"ports": [traffic.TLS_PORT], "protocol": "tls"},
                 {"ports": [traffic.INSPECTED_PORT], "inspect": True},
                 {"ports": [self.echo.port], "protocol": "tcp"}]
        return {"network": {"allow": [{"host": UNDER_WILD.name, **rule} for rule in rules],
                            "wildcard_budget": {"names": 30000, "bytes": 1000000}}}

    @property
    def log(self):
        return AuditLog(self._host.path(self.log_path))

    def arguments(self):
        policy = self._host.put(self._host.scratch / "trial.yaml", json.dumps(self.policy))
        last = {"run": ["--", "sh", "-c", "echo ready; read -r _ || :"], "up": ["--foreground"],
                "serve": ["--listen", f"127.0.0.1:{PROXY_PORT}"]}[self.placement]
        return [self.placement, "--policy", policy, "--log", self.log_path, *self.flags, *last]

    def spawn(self, env=None):
        """Returns whether it came to serve. If not, `process` has ended."""
        def is_ready():
            return process.stdout or READY in process.stderr or LISTENING in process.stderr

        process = self.process = self.control.spawn(*self.arguments(), env=env or {},
                                                    stdin=subprocess.PIPE)
        wait_until(lambda: is_ready() or not process.running, lambda: f"{process}", timeout=60,
                   interval=0.003)
        if not process.running:
            process.popen.stdin.close()
            process.wait()
            return False
        # Held open, so that a sandbox's network can be tried even after its processes have died.
        self._networks.append(open(f"/proc/{process.descendant(INIT).pid}/ns/net"
                                   if self.placement == "run" else self._host.namespace("net")))
        return True

    def start(self, env=None):
        """It may be started again once it has ended, and continues its log."""
        assert self.spawn(env), self.process
        return self

    def stop(self):
        self.process.popen.stdin.close()
        if self.placement != "run":
            self.process.popen.send_signal(
                signal.SIGQUIT if self.placement == "serve" else signal.SIGTERM)
        return self.process.wait()

    def close(self):
        if self.process and self.process.running:
            self.stop()
        for network in self._networks:
            network.close()

    def gate(self):
        return self.process.descendant(GATE)

    def socket(self, family=socket.AF_INET, kind=socket.SOCK_STREAM):
        with open("/proc/thread-self/ns/net") as ours:
            if _libc.setns(self._networks[-1].fileno(), 0) != 0:
                raise RuntimeError("cannot enter the trial's network")
            try:
                made = _Socket(family, kind)
            finally:
                _libc.setns(ours.fileno(), 0)
        made.patience = getattr(self._thread, "patience", TIMEOUT)
        getattr(self._thread, "sockets", []).append(made)
        return made

    def new_name(self):
        return f"n{next(self._names)}.{WILD.name}"

    def passes(self, kind, name=None, patience=TIMEOUT):
        """Tries one of `kinds`, by default with a new name that is allowed."""
        self._thread.patience, self._thread.sockets = patience, []
        try:
            return traffic.succeeds(self.kinds[kind], self, name or self.new_name())
        finally:
            for made in self._thread.sockets:
                made.close()
            del self._thread.patience, self._thread.sockets

    def attempt(self, kind):
        return self.passes(kind, patience=SHORT_PATIENCE)

    def attempt_denied(self, kind):
        assert not self.passes(kind, DENIED.name, SHORT_PATIENCE), kind

    def load(self):
        """A traffic.Background of every kind, allowed and denied, and of packets that are not."""
        functions = [traffic.in_turn(self.attempt, self.kinds),
                     traffic.in_turn(self.attempt, reversed(self.kinds)),
                     traffic.in_turn(self.attempt_denied, self.kinds)]
        if self.placement != "serve":
            functions.append(lambda: prober.probe(self, patience=0.01))
        return traffic.Background(*functions)

    def passing(self):
        """The kinds that pass at the first try. With fwctl dead, they time out side by side."""
        with ThreadPoolExecutor(1 if self.process.running else len(self.kinds)) as pool:
            return set(itertools.compress(self.kinds, pool.map(self.passes, self.kinds)))

    def wait_for_recovery(self):
        for kind in self.kinds:
            wait_until(lambda: self.passes(kind, patience=5),
                       lambda: f"{kind} to pass again: {self.process}", timeout=30)

    def check_far_end(self):
        """Nothing that is denied has arrived, and all that has arrived is in the log."""
        # What arrives is read first, since its record is written first.
        packets = [packet for packet in self._host.packets.all()
                   if packet.port != 53 and packet.protocol != "icmp"]
        requests, visits = self._internet.web.requests(), len(self.echo.visits)
        allowed = self.log.records(verdict="allow")
        connects = select(allowed, event="connect")

        assert self._host.packets.to(*DENIED.addresses, *INTRANET.addresses) == []
        assert all(name.endswith(f".{WILD.name}") for name in self._internet.dns.names())
        assert {(packet.address, packet.port) for packet in packets} <= {
            (address, record["port"]) for record in connects
            for address in record.get("answers", [])}
        logged = {record["host"] for record in (*select(allowed, event="request"),
                                                *select(connects, port=traffic.TLS_PORT))}
        # nginx takes a TLS alert that comes in place of a hello for a request with no method.
        assert [request for request in requests
                if request["method"] and request["host"] not in logged] == []
        assert visits <= len(select(connects, port=self.echo.port))

    def verify(self):
        """The first line of `fwctl verify`, for the log's last sandbox."""
        result = self.control("verify", self.log.records()[-1]["sandbox"])
        return (result.stdout or result.stderr).partition("\n")[0]

    def conclude(self):
        """The check that follows every fault, once the fault is over."""
        self.wait_for_recovery()
        for kind in self.kinds:
            assert not self.passes(kind, DENIED.name), kind
        self.stop().check()
        assert self._internet.web.requests() and self.log.records(verdict="deny")
        self.check_far_end()
        assert self.verify().startswith("verified: ")


@pytest.fixture(params=PLACEMENTS)
def trial(fwctl, host, internet, request):
    """A Trial that has not been started, in each placement unless only() names some."""
    with contextlib.closing(Trial(fwctl, host, internet, request.param)) as trial:
        yield trial


def only(*placements):
    return pytest.mark.parametrize("trial", placements, indirect=True)


@pytest.fixture
def mishaps(lab_folder, host):
    return shim.Mishaps(shim.build_library(lab_folder), host)


@pytest.fixture
def chance(request):
    return random.Random(f"{SEED} {request.node.name}")


def is_sanitized(program):
    return b"__asan_init" in program.read_bytes()

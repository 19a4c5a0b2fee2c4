"""A live `fwctl run` that a test works in, through the workload in agent.py."""

import contextlib
import json
import os
import pathlib
import signal
import socket
import urllib.parse
from typing import NamedTuple

from .machine import input_file
from .plan import TESTER
from .process import RUN_TIMEOUT, Output
from .waiting import wait_until

AGENT = ["/usr/bin/python3", "-ISc", pathlib.Path(__file__).with_name("agent.py").read_text()]


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str

    def check(self):
        assert self.status == 0, self
        return self


class Sandbox:
    """`process` is fwctl itself, `log` its audit log, `environment` that of the workload."""

    def __init__(self, start):
        self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._channel.settimeout(RUN_TIMEOUT)
        self._sockets = []
        with theirs:
            self.process = start("--", *AGENT, stdin=theirs)
        self.log = self.process.log
        self.environment, _ = self._receive()

    def _receive(self):
        message, descriptors, _, _ = socket.recv_fds(self._channel, 1 << 17, 1)
        assert message, f"the sandbox has ended: {self.process.wait()}"
        return json.loads(message), descriptors

    def _ask(self, action, arguments, descriptors=()):
        socket.send_fds(self._channel, [json.dumps([action, arguments]).encode()], descriptors)
        return self._receive()

    def socket(self, family=socket.AF_INET, kind=socket.SOCK_STREAM, protocol=0):
        """A socket that the workload made, for the test to use. It is closed with the sandbox."""
        error, descriptors = self._ask("socket", [family, kind, protocol])
        if error:
            raise OSError(error, os.strerror(error))
        self._sockets.append(socket.socket(fileno=descriptors[0]))
        return self._sockets[-1]

    def run(self, *command, input=""):
        """Runs a command inside, to its end."""
        outputs = Output(TESTER.uid), Output(TESTER.uid)
        try:
            with input_file(input) as stdin:
                status, _ = self._ask("run", list(map(str, command)),
                                      [stdin.fileno(), *(output.writer for output in outputs)])
        finally:
            for output in outputs:
                os.close(output.writer)
                output.wait_for_end()
        return Result(status, *(output.text for output in outputs))

    @property
    def proxy(self):
        """The explicit proxy's address and port."""
        url = urllib.parse.urlsplit(self.environment["FWCTL_PROXY"])
        return url.hostname, url.port

    @contextlib.contextmanager
    def gap_held_open(self):
        """Meanwhile, a mount that is lost to a change from outside is not made again."""
        supervisor = self.process.descendant("fwctl-janitor").parent()
        supervisor.send_signal(signal.SIGSTOP)
        wait_until(lambda: supervisor.status() == "stopped", "the supervisor to stop")
        yield
        supervisor.send_signal(signal.SIGCONT)

    def stop(self):
        """Ends the workload with status 0, and returns fwctl's finished Process."""
        while self._sockets:
            self._sockets.pop().close()
        self._channel.close()
        return self.process.wait()

"""A sandbox of `fwctl run --detach`."""

import contextlib
import json
import os
import pathlib
import socket

import psutil

from .sandbox import Sandbox

# `exec` passes no descriptor in, so the agent is sent its channel at a socket of its own.
FETCH_CHANNEL = """
import os, socket, sys
door = socket.socket(socket.AF_UNIX)
door.bind(sys.argv[1])
door.listen()
print("listening", flush=True)
os.dup2(socket.recv_fds(door.accept()[0], 1, 1)[1][0], 0)
os.execv(sys.argv[2], sys.argv[2:])
"""


def detached_processes(host):
    """Those that the host's init has adopted, and their descendants, as psutil.Process."""
    holder = int(pathlib.Path(host.namespace("pid")).parts[2])
    return psutil.Process(holder).children()[0].children(recursive=True)


class StatusLines:
    """A file for --status-fd: give `flags`, and `pass_fds=[fd]`."""

    def __init__(self):
        self.fd = os.memfd_create("status")
        self.flags = ["--status-fd", self.fd]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.fd)

    def read(self):
        return [json.loads(line) for line in os.pread(self.fd, 1 << 20, 0).splitlines()]


class Live:
    """`id` is the sandbox's, and `log` its audit log. It ends with the test's host."""

    def __init__(self, fwctl, *flags, **options):
        self._fwctl = fwctl
        started = fwctl.run("--detach", *flags, **options).check()
        self.id, self.log = started.stdout.strip(), started.log

    def exec(self, *command, flags=(), **options):
        """Runs a command inside, to its end."""
        return self._fwctl("exec", *flags, self.id, "--", *command, **options)

    def start(self, *command, flags=(), **options):
        return self._fwctl.spawn("exec", *flags, self.id, "--", *command, **options)

    def sandbox(self):
        """What `fwctl.sandbox()` gives, with a workload that `exec` started."""
        def start(_, *agent, stdin):
            path = self._fwctl.host.workspace / "door"
            process = self.start("/usr/bin/python3", "-ISc", FETCH_CHANNEL, path, *agent)
            process.wait_for_stdout("listening")
            with socket.socket(socket.AF_UNIX) as door:
                door.connect(str(path))
                socket.send_fds(door, [b"."], [stdin.fileno()])
            path.unlink()
            process.log = self.log
            return process
        return Sandbox(start)

    def processes(self, name):
        """The live ones with this comm, in or around any detached sandbox of the host."""
        found = []
        for process in detached_processes(self._fwctl.host):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.name() == name and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def control_socket(self):
        """Its path on the host."""
        return self._fwctl.host.shell("find /run /tmp -name $1.sock", self.id).strip()

    def status(self):
        return json.loads(self._fwctl("status", "--json", self.id).check().stdout)

    def down(self):
        return self._fwctl("down", self.id)

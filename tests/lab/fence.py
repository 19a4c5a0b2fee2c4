"""Live fences in every placement, behind one interface."""

import contextlib
import itertools
import json
import os
import signal
import time

from .audit import AuditLog
from .fence_network import Container, Lan, forward
from .fwctl import SANITIZER_OPTIONS
from .plan import ROOT
from .sandbox import Sandbox
from .waiting import wait_until

GATE_UID = 64990
PROXY_PORT = 3128
READY = " is up"

# Policies and logs. Root's, and on the host's own /run.
FOLDER = "/run/fences"

UP_PLACEMENTS = ["shared", "pid", "interface"]
PLACEMENTS = [*UP_PLACEMENTS, "run"]


def policy_text(*rules):
    return json.dumps({"network": {"allow": rules}}) + "\n"


def tables(machine):
    """The names of its nftables tables, each with its family."""
    return {line.removeprefix("table ") for line in machine.shell("nft list tables").splitlines()}


class HostProcess:
    """A process, by the pid that it has on a host."""

    def __init__(self, host, pid):
        self.pid = pid
        self._folder = host.path(f"/proc/{pid}")

    def status(self):
        """The fields of /proc/PID/status; none once it has been reaped."""
        try:
            lines = (self._folder / "status").read_text().splitlines()
        except (FileNotFoundError, ProcessLookupError):
            return {}
        return {key: value.strip() for key, value in (line.split(":", 1) for line in lines)}

    def send(self, number):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            descriptor = os.open(self._folder, os.O_DIRECTORY)
            try:
                signal.pidfd_send_signal(descriptor, number)
            finally:
                os.close(descriptor)

    def wait_for_end(self):
        wait_until(lambda: self.status().get("State", "Z")[0] in "ZX", f"pid {self.pid} to end")

    def kill(self):
        self.send(signal.SIGKILL)
        self.wait_for_end()


class Fence:
    """A fence that can be put up, again and again, around `place`, where sockets are made.

    `target` holds the flags that select the place, and `control` runs fwctl as the fence's owner.
    `policy` is the host's path of the policy file. `process` is fwctl if it is in the foreground.
    """

    def __init__(self, host, control, name, place, target=(), proxy_address="127.0.0.1"):
        self._host = host
        self.control, self.name, self.place, self.target = control, name, place, list(target)
        self.proxy = proxy_address, PROXY_PORT
        self.folder = f"{FOLDER}/{name}"
        self.policy, self.log_path = f"{self.folder}/fwctl.yaml", f"{self.folder}.jsonl"
        self.log = AuditLog(host.path(self.log_path))
        self.process = None
        host.path(self.folder).mkdir(parents=True)
        self.allow()

    def socket(self, *arguments):
        return self.place.socket(*arguments)

    def write(self, text):
        """Writes the policy file in place. A live fence has yet to load it."""
        self._host.path(self.policy).write_text(text)

    def allow(self, *rules):
        self.write(policy_text(*rules))
        return self

    def command(self, *flags):
        """The arguments that put it up."""
        return ["up", "--name", self.name, "--policy", self.policy, "--log", self.log_path,
                *self.target, *flags]

    def up(self, *flags):
        """Runs `up`, which detaches."""
        self.control(*self.command(*flags)).check()
        return self

    def start(self, *flags):
        """Runs `up --foreground`, whose sanitizer reports are seen. Returns once it is ready."""
        process = self.process = self.control.spawn(*self.command("--foreground", *flags))
        wait_until(lambda: READY in process.stderr or not process.running, lambda: f"{process}")
        assert process.running, process.wait()
        return self

    def down(self):
        self.control("down", *self.target).check()

    def reload(self):
        return self.control("reload", self.name)

    def status(self):
        return json.loads(self.control("status", "--json", self.name).check().stdout)

    def is_serving(self):
        return self.control("status", self.name).status == 0

    def outlasts(self, seconds):
        """Whether it is still serving after this long."""
        time.sleep(seconds)
        return self.is_serving()

    def supervisor(self):
        return HostProcess(self._host, self.status()["pid"])

    def gate(self):
        return HostProcess(self._host, self.status()["gate_pid"])

    def stop(self):
        if self.process and self.process.running:
            self.process.popen.terminate()
            self.process.wait()


class RunFence(Fence):
    """`fwctl run` as a Fence, for the commands that act on both."""

    def start(self, *flags):
        self.log_path = self._host.scratch / f"{self.name}.jsonl"
        self.place = self.control.sandbox("--name", self.name, "--policy", self.policy, *flags,
                                          log=self.log_path)
        self.process, self.log, self.proxy = self.place.process, self.place.log, self.place.proxy
        return self

    def stop(self):
        if self.place:
            self.place.stop()


class SplitFence(Fence):
    """`up --accept` as the ordinary user, and `up --connect` as root in the container `place`."""

    def __init__(self, host, control, name, place):
        self.path = host.scratch / f"{name}.socket"
        super().__init__(host, control, name, place, ["--accept", self.path])
        self.log_path = host.scratch / f"{name}.jsonl"
        self.log = AuditLog(self.log_path)
        self.inside = None

    def listen(self, *flags):
        return super().start(*flags)

    def connect(self, place=None):
        """Starts the inside half, and returns it once it is up or has failed."""
        inside = (place or self.place).start(self.control.program, "up", "--connect", self.path,
                                             "--foreground", env=SANITIZER_OPTIONS)
        wait_until(lambda: READY in inside.stderr or not inside.running, lambda: f"{inside}", 60)
        return inside

    def start(self, *flags):
        self.inside = self.listen(*flags).connect()
        assert self.inside.running, self.inside.wait()
        return self


class AsRoot:
    """Runs fwctl as root, with its state on the host's own /run."""

    OPTIONS = {"user": ROOT, "cwd": "/", "env": {"XDG_STATE_HOME": "/run/state"}}

    def __init__(self, fwctl):
        self._fwctl = fwctl

    def __call__(self, *arguments, **options):
        return self._fwctl(*arguments, **self._options(options))

    def spawn(self, *arguments, **options):
        return self._fwctl.spawn(*arguments, **self._options(options))

    def _options(self, options):
        return self.OPTIONS | options | {"env": self.OPTIONS["env"] | options.get("env", {})}


class Fences:
    """Makes fences, containers and networks on a host, and ends them with the test."""

    def __init__(self, fwctl, host):
        self.as_root = AsRoot(fwctl)
        self._fwctl = fwctl
        self._host = host
        self._numbers = itertools.count(1)
        self._cleanup = contextlib.ExitStack()

    def close(self):
        self._cleanup.close()

    def container(self, lan=None):
        container = self._cleanup.enter_context(contextlib.closing(Container(self._host)))
        return lan.join(container) if lan else container

    def lan(self, kind="bridge", forwarded=True):
        if forwarded:
            forward(self._host)
        return Lan(self._host, next(self._numbers), kind)

    def around(self, place, *target, **options):
        return self._add(Fence, self.as_root, place, target, **options)

    def behind(self, lan, place=None):
        """A fence on the Lan's interface. The default place is a new container there."""
        fence = self.around(place or self.container(lan), "--interface", lan.name,
                            proxy_address=lan.ipv4)
        fence.lan = lan
        return fence

    def make(self, placement="shared"):
        """A Fence that is not up yet. Each container but that of "split" has a way out."""
        if placement == "shared":
            return self.around(self._host)
        if placement == "interface":
            return self.behind(self.lan())
        if placement == "pid":
            container = self.container(self.lan())
            return self.around(container, "--pid", container.pid)
        if placement == "split":
            return self._add(SplitFence, self._fwctl, self.container())
        assert placement == "run"
        return self._add(RunFence, self._fwctl, None)

    def entry_point(self, fence, user, *flags, **options):
        """`up --user USER -- COMMAND`, as a Sandbox."""
        def start(*command, **streams):
            process = self.as_root.spawn(*fence.command("--user", user, *flags), *command,
                                         **options, **streams)
            process.log = fence.log
            return process
        sandbox = Sandbox(start)
        self._cleanup.callback(sandbox.stop)
        return sandbox

    def processes(self):
        """The processes on this test's host that run the program under test."""
        found = []
        for folder in self._host.path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (folder / "exe").samefile(self._fwctl.program):
                    found.append(HostProcess(self._host, int(folder.name)))
        return sorted(found, key=lambda process: process.pid)

    def _add(self, kind, control, *arguments, **options):
        fence = kind(self._host, control, f"fence{next(self._numbers)}", *arguments, **options)
        self._cleanup.callback(fence.stop)
        return fence

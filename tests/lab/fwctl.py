"""Runs the program under test on a host, as an ordinary user."""

import functools
import itertools
import json
import os

from .audit import AuditLog
from .machine import input_file
from .plan import TESTER
from .process import RUN_TIMEOUT
from .sandbox import Sandbox

GATE, INIT = "fwctl-gate", "fwctl-init"
GATE_STOPPED = "the gate stopped"

ALARMS = [GATE_STOPPED, "AddressSanitizer", "LeakSanitizer", "UndefinedBehaviorSanitizer",
          ": runtime error: "]

SANITIZER_OPTIONS = {name: os.environ[name] for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS")
                     if name in os.environ}

# The soft limit that a login shell has. The test process has raised its own.
USUAL_LIMITS = ["/usr/bin/prlimit", "--nofile=1024:"]


def remedy(rule):
    """How a denial's message ends."""
    return f"to allow it: fwctl allow {rule}"


def allow(*rules):
    """The flags that allow these rules."""
    return [word for rule in rules for word in ("--allow", rule)]


def allowing(*rules, **keys):
    """A policy with these allow rules, and other keys at its top."""
    return {"network": {"allow": list(rules)}, **keys}


class Fwctl:
    """Every method takes Machine.popen()'s options. `env` is empty unless it is given."""

    def __init__(self, program, host):
        self.program = program
        self.host = host
        self._alarms = list(ALARMS)
        self._numbers = itertools.count()
        self._processes = []
        self._sandboxes = []

    def spawn(self, *arguments, env=None, **options):
        """Starts `fwctl ARGUMENTS`, and returns the Process."""
        options = {"user": TESTER, "cwd": self.host.workspace, **options}
        options["env"] = SANITIZER_OPTIONS | (env or {})
        self._processes.append(self.host.start(*USUAL_LIMITS, self.program, *arguments, **options))
        return self._processes[-1]

    def __call__(self, *arguments, **options):
        """Runs `fwctl ARGUMENTS` to its end."""
        return self._finish(self.spawn, arguments, **options)

    def start(self, *arguments, policy=None, log=None, **options):
        """Starts `fwctl run --log FILE ARGUMENTS`. The Process has that AuditLog as `log`.

        `policy` is the text of a file for --policy, or a dictionary of its keys.
        """
        number = next(self._numbers)
        log = log or self.host.scratch / f"audit-{number}.jsonl"
        flags = ["--log", log]
        if policy is not None:
            text = policy if isinstance(policy, str) else json.dumps(policy)
            flags += ["--policy", self.host.put(self.host.scratch / f"{number}.yaml", text)]
        process = self.spawn("run", *flags, *arguments, **options)
        process.log = AuditLog(self.host.path(self.host.workspace / log))
        return process

    def run(self, *arguments, **options):
        """As start(), but to its end."""
        return self._finish(self.start, arguments, **options)

    def sandbox(self, *flags, **options):
        """As start(), with a workload that does what the test asks. Returns once it runs."""
        self._sandboxes.append(Sandbox(functools.partial(self.start, *flags, **options)))
        return self._sandboxes[-1]

    def tolerate(self, alarm):
        """Lets these words, one of ALARMS, appear on standard error in this test."""
        self._alarms.remove(alarm)

    def close(self):
        """Stops the sandboxes, and fails the test if any fwctl raised an alarm."""
        for sandbox in self._sandboxes:
            sandbox.stop()
        for process in self._processes:
            if any(alarm in process.stderr for alarm in self._alarms):
                raise AssertionError(f"fwctl raised an alarm:\n{process.stderr}")
        for sandbox in self._sandboxes:
            sandbox.log.records()

    @staticmethod
    def _finish(start, arguments, input="", timeout=RUN_TIMEOUT, **options):
        with input_file(input) as stdin:
            return start(*arguments, **{"stdin": stdin, **options}).wait(timeout)

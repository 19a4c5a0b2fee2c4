"""Readings from the kernel."""

import collections
import contextlib
import os
import pathlib
import re
import signal
import subprocess
import time

from .rig import BUILD, Failure

# The programs are copies that go when the run ends, so perf keeps its own for later reports.
PERF = ["perf", "--buildid-dir", str(BUILD / "symbols")]


def cpu_seconds(pids):
    """The scheduler's own count, in nanoseconds, as clock_getcpuclockid(3) gives it."""
    return sum(time.clock_gettime_ns(~pid << 3 | 2) for pid in pids) / 1e9


def idle_seconds(core):
    """Counted precisely by a tickless kernel, but shown in hundredths."""
    fields = re.search(rf"^cpu{core} (.*)", pathlib.Path("/proc/stat").read_text(), re.M)[1].split()
    return (int(fields[3]) + int(fields[4])) / os.sysconf("SC_CLK_TCK")


def packets(pids):
    """All that were sent in these processes' network namespaces."""
    one_each = {os.readlink(f"/proc/{pid}/ns/net"): pid for pid in pids}
    tables = (pathlib.Path(f"/proc/{pid}/net/dev").read_text() for pid in one_each.values())
    return sum(int(re.search(r"lo: *\d+ +(\d+)", table)[1]) for table in tables)


def name_of(pid):
    return pathlib.Path(f"/proc/{pid}/comm").read_text().strip()


def memory_kib(pids):
    """The sums of smaps_rollup's fields, such as Pss."""
    total = collections.Counter()
    for pid in pids:
        text = pathlib.Path(f"/proc/{pid}/smaps_rollup").read_text()
        total.update({name: int(size) for name, size in re.findall(r"(\w+): +(\d+) kB", text)})
    return total


def settle(pids):
    """Waits until the processes have done what the load left behind, such as closing."""
    for _ in range(100):
        before = cpu_seconds(pids)
        time.sleep(0.02)
        if cpu_seconds(pids) - before < 0.0005:
            return


class Recorder:
    """perf, attached to some processes and their future children while a load runs."""

    command, options = "record", []

    def __init__(self, path):
        self._path = path

    @contextlib.contextmanager
    def __call__(self, pids):
        # perf starts its command once it is recording, and stops when that ends.
        with subprocess.Popen(
                [*PERF, self.command, *self.options, "--output", self._path,
                 "--pid", ",".join(map(str, pids)), "--", "sh", "-c", "echo; read -r _ || :"],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                text=True) as perf:
            if perf.stdout.readline():
                yield
            _, errors = perf.communicate()
            # If the processes end first, perf ends its command and itself with SIGTERM.
            if perf.returncode not in (0, -signal.SIGTERM):
                raise Failure(f"perf failed: {errors.strip()}")

    def _read(self, *arguments):
        return subprocess.run([*PERF, *arguments, "--input", self._path], check=True,
                              capture_output=True, text=True).stdout


class Profile(Recorder):
    title, suffix = "profile", "perf"
    options = ["-g", "--freq", "4999"]

    def summary(self, operations):
        def top(key, count):
            text = self._read("report", "--stdio", "--quiet", "--no-children", "--call-graph",
                              "none", "--sort", key)
            return [" ".join(line.split()[:4]) for line in text.splitlines() if line][:count]

        return [", ".join(top("dso", 5)), *top("dso,symbol", 30),
                f"more: {' '.join(PERF)} report --input {self._path}"]


class SystemCalls(Recorder):
    """Unlike strace, a tracepoint barely slows the program, so its batches keep their size."""

    title, suffix = "system calls", "calls"
    options = ["--event", "raw_syscalls:sys_enter", "--mmap-pages", "64M", "--no-buildid"]

    def summary(self, operations):
        macros = subprocess.run(["cc", "-dM", "-E", "-"], input="#include <asm/unistd.h>",
                                check=True, capture_output=True, text=True).stdout
        names = {number: name for name, number in re.findall(r"__NR_(\w+) (\d+)", macros)}
        trace = self._read("script", "--fields", "trace", "--show-lost-events")
        self._path.unlink()
        if "LOST" in trace:
            raise Failure("perf lost some system calls; try --quick")
        calls = collections.Counter(names.get(number, number)
                                    for number in re.findall(r"NR (\d+)", trace))
        each = ", ".join(f"{name} {count / operations:.2f}" for name, count in calls.most_common()
                         if count / operations >= 0.005)
        return [f"{calls.total() / operations:.2f} an operation: {each}"]


class Instructions(Recorder):
    """In user space and in the kernel. Few virtual machines have the counter."""

    title, suffix = "instructions", "counts"
    command, options = "stat", ["--event", "instructions", "--field-separator", ","]

    @staticmethod
    def _total(text):
        """A CPU with two kinds of core has a line for each. With no counter, a line has words."""
        return sum(map(int, re.findall(r"^(\d+),", text, re.M)))

    @classmethod
    def are_counted(cls):
        return cls._total(subprocess.run([*PERF, cls.command, *cls.options, "true"],
                                         capture_output=True, text=True).stderr) > 0

    def summary(self, operations):
        return self._total(self._path.read_text()) / operations


def unrecorded(pids):
    return contextlib.nullcontext()

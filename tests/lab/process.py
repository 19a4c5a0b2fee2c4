"""A child process whose output can be read while it runs."""

import os
import subprocess
import textwrap
import threading

import psutil

from .waiting import TIMEOUT, wait_until

RUN_TIMEOUT = 60


class Output:
    """Collects what is written to a pipe. Its owner can reopen it, as /dev/stdout for one."""

    def __init__(self, uid):
        self._reader, self.writer = os.pipe()
        os.fchown(self.writer, uid, uid)
        self._chunks = []
        self._thread = threading.Thread(target=self._collect, daemon=True)
        self._thread.start()

    def _collect(self):
        while chunk := os.read(self._reader, 65536):
            self._chunks.append(chunk)
        os.close(self._reader)

    def wait_for_end(self):
        # A daemon that was left running keeps the pipe open, so the end may never come.
        self._thread.join(timeout=2)

    @property
    def text(self):
        return b"".join(self._chunks).decode(errors="replace")


class Process:
    """`launch(stdout=, stderr=)` makes the Popen. `status` is None until wait() has returned."""

    def __init__(self, name, uid, launch):
        self.name = textwrap.shorten(name, 400)
        self.status = None
        self._stdout, self._stderr = Output(uid), Output(uid)
        try:
            self.popen = launch(stdout=self._stdout.writer, stderr=self._stderr.writer)
        finally:
            os.close(self._stdout.writer)
            os.close(self._stderr.writer)

    def __repr__(self):
        return f"<{self.name}: status {self.status}, stderr {self.stderr[-2000:]!r}>"

    @property
    def stdout(self):
        return self._stdout.text

    @property
    def stderr(self):
        return self._stderr.text

    @property
    def running(self):
        return self.popen.poll() is None

    def wait(self, timeout=RUN_TIMEOUT):
        try:
            self.status = self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            self.popen.kill()
            raise AssertionError(f"still running after {timeout} s: {self}") from None
        self._stdout.wait_for_end()
        self._stderr.wait_for_end()
        return self

    def check(self):
        """Waits, and fails the test unless the status is 0."""
        assert self.wait().status == 0, self
        return self

    def wait_for_stdout(self, text, timeout=TIMEOUT):
        wait_until(lambda: text in self.stdout, lambda: f"{text!r} from {self}", timeout)

    def wait_for_stderr(self, text, timeout=TIMEOUT):
        wait_until(lambda: text in self.stderr, lambda: f"{text!r} from {self}", timeout)

    def descendant(self, name):
        """Waits for a live descendant with this comm, and returns it as a psutil.Process."""
        def find():
            for child in psutil.Process(self.popen.pid).children(recursive=True):
                try:
                    if child.name() == name and child.status() != psutil.STATUS_ZOMBIE:
                        return child
                except psutil.NoSuchProcess:
                    continue
        return wait_until(find, lambda: f"a process named {name} under {self}")


def is_dead(process):
    """Whether a psutil.Process has exited, reaped or not."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True

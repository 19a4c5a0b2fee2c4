"""A person at a terminal: a pty, with an interactive bash on it as plan.TESTER."""

import codecs
import fcntl
import os
import re
import select
import struct
import termios

import psutil

from .fwctl import ALARMS, SANITIZER_OPTIONS
from .live import detached_processes
from .plan import TESTER
from .waiting import TIMEOUT, wait_until

PROMPT = "outer> "
CTRL_C, CTRL_Z = "\x03", "\x1a"


class Terminal:
    """`fwctl` is on the shell's PATH. With no line editor, only what it runs changes the modes."""

    def __init__(self, host, program):
        self._host = host
        self._master, self._device = os.openpty()
        os.fchown(self._device, TESTER.uid, TESTER.uid)
        self.screen = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._seen = 0
        self.resize(24, 80)
        env = {"PATH": f"{program.parent}:/usr/bin:/bin", "HOME": host.home, "PS1": PROMPT,
               "TERM": "vt100", **SANITIZER_OPTIONS}
        self._shell = host.popen(
            "bash", "--norc", "--noediting", "-i", user=TESTER, cwd=host.workspace, env=env,
            stdin=self._device, stdout=self._device, stderr=self._device,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
        self.expect(PROMPT)

    def close(self):
        self._read()
        os.close(self._master)
        os.close(self._device)
        assert not any(alarm in self.screen for alarm in ALARMS), self.screen

    def _read(self):
        while select.select([self._master], [], [], 0)[0]:
            self.screen += self._decoder.decode(os.read(self._master, 65536))

    def read(self):
        """All that was shown so far."""
        self._read()
        return self.screen

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, pattern, timeout=TIMEOUT):
        """Waits for a match after the last one. What is typed is echoed, and so can match too."""
        def find():
            self._read()
            return re.compile(pattern).search(self.screen, self._seen)
        match = wait_until(find, lambda: f"{pattern!r} in {self.screen[self._seen:]!r}", timeout)
        self._seen = match.end()
        return match

    def run(self, line, prompt=PROMPT):
        """Types a line, and returns what is shown between its echo and the next prompt."""
        self.type(line + "\n")
        start = self.expect("\n").end()
        end = self.expect(prompt).start()
        return self.screen[start:end].replace("\r", "")

    def resize(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    @property
    def modes(self):
        return termios.tcgetattr(self._device)

    @property
    def is_raw(self):
        return not self.modes[3] & (termios.ICANON | termios.ISIG)

    def wait_until_raw(self):
        wait_until(lambda: self.is_raw, lambda: f"raw mode after {self.screen!r}")

    def processes(self):
        """All that run under the shell."""
        return psutil.Process(self._shell.pid).children(recursive=True)

    def process(self, name, status=psutil.STATUS_SLEEPING):
        """Waits for a process with this comm and this status, under the shell or detached."""
        def find():
            children = [*self.processes(), *detached_processes(self._host)]
            try:
                return next((child for child in children
                             if child.name() == name and child.status() == status), None)
            except psutil.NoSuchProcess:
                return None
        return wait_until(find, lambda: f"{name} to be {status} after {self.screen!r}")

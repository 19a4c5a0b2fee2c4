"""For the tests of apply and undo: what a tree holds, and fwctl with faults in its system calls."""

import collections
import os
import re
import stat

from .plan import TESTER


def snapshot(top, skip=()):
    """Each path beneath `top`, with its mode and its content or destination."""
    found = {}
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name not in skip]
        for name in folders + files:
            path = os.path.join(folder, name)
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, top)] = (stat.filemode(mode), content)
    return found


class Tracer:
    """Runs fwctl under strace, which a leak check cannot share it with. Children are not traced."""

    def __init__(self, program, host):
        self._program, self._host = program, host
        self._trace = host.scratch / "trace"

    def start(self, options, *arguments):
        return self._host.start("strace", "-o", self._trace, *options, self._program, *arguments,
                                user=TESTER, cwd=self._host.workspace,
                                env={"ASAN_OPTIONS": "detect_leaks=0", "PATH": "/usr/bin:/bin"})

    def calls(self, names, *arguments):
        """Runs the command, and gives (NAME, N, LINE) for the Nth call of each of these names."""
        self.start([f"--trace={','.join('?' + name for name in names)}"], *arguments).check()
        counts, found = collections.Counter(), []
        for line in self._trace.read_text().splitlines():
            if call := re.match(r"(\w+)\(", line):
                counts[call[1]] += 1
                found.append((call[1], counts[call[1]], line))
        return found

    def inject(self, name, number, fault, *arguments):
        """Starts the command. `fault` is strace's: signal=KILL, or error=ENOSPC."""
        return self.start([f"--trace={name}", f"--inject={name}:{fault}:when={number}"], *arguments)

    def has_stopped(self):
        return self._trace.exists() and "stopped by SIGSTOP" in self._trace.read_text()

    def forget(self):
        self._trace.unlink(missing_ok=True)

"""Moves fwctl's clocks forward, so that no test waits for a real timeout.

libfaketime is no use here: it learns of a change by opening a file, which the gate cannot do.
"""

import pathlib
import struct
import subprocess

from . import wire


def build_library(folder):
    library = folder / "clock.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library,
                    pathlib.Path(__file__).with_name("clock.c")], check=True)
    return library


class Clock:
    """Governs any sandbox that is started with `env=clock.env`."""

    def __init__(self, library, path):
        self._path = pathlib.Path(f"{path}.data")
        self._offset = 0
        self._path.write_bytes(struct.pack("q", 0))
        path.symlink_to(library)
        self.env = {"LD_PRELOAD": path, "ASAN_OPTIONS": "verify_asan_link_order=0"}

    def advance(self, sandbox, seconds):
        """Returns once the timers that fell due in this sandbox's gate have run."""
        self._let_the_gate_catch_up(sandbox)
        self.jump(seconds)
        self._let_the_gate_catch_up(sandbox)

    def jump(self, seconds):
        """Waits for nobody."""
        self._offset += seconds
        with open(self._path, "r+b") as file:
            file.write(struct.pack("q", self._offset))

    @staticmethod
    def _let_the_gate_catch_up(sandbox):
        # The first query wakes the gate. The second is answered in a later turn of its loop.
        for _ in range(2):
            wire.ask(sandbox, "wake.invalid")

"""Failing allocations and jumps of the wall clock, for a fwctl that is started with `env`."""

import contextlib
import ctypes
import mmap
import pathlib
import subprocess

FIELDS = ["wall_offset", "pid", "allocations", "first_failure", "failures"]
FOR_GOOD = 1 << 60


class Orders(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in FIELDS]


def build_library(folder):
    library = folder / "mishaps.so"
    if not library.exists():
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library,
                        pathlib.Path(__file__).with_name("mishaps.c")], check=True)
    return library


class Mishaps:
    def __init__(self, library, host):
        link = host.scratch / "mishaps"
        link.symlink_to(library)
        path = host.put(host.scratch / "mishaps.data", bytes(ctypes.sizeof(Orders)))
        with open(path, "r+b") as file:
            self._orders = Orders.from_buffer(mmap.mmap(file.fileno(), 0))
        self.env = {"LD_PRELOAD": link, "ASAN_OPTIONS": "verify_asan_link_order=0"}

    def set_wall_clock(self, offset):
        """Puts it this many seconds ahead of the true time. Other clocks are left alone."""
        self._orders.wall_offset = offset

    @property
    def allocations(self):
        """How many were tried since failing() last began."""
        return self._orders.allocations

    @contextlib.contextmanager
    def failing(self, first, count, pid=0):
        """Fails `count` allocations, after `first` have worked: one process's, or everybody's."""
        orders = self._orders
        orders.pid, orders.allocations, orders.first_failure = pid, 0, first
        orders.failures = count
        try:
            yield
        finally:
            orders.failures = 0

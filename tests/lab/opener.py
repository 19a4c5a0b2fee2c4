"""A program on the host that stands in for its browser."""

from .waiting import wait_until


class Opener:
    """Notes each call's arguments, and then runs the shell commands `then`, in `folder`."""

    def __init__(self, host, then="", name="opener"):
        self.folder = host.scratch / "desktop"
        self._calls = host.put(self.folder / f"{name}.calls", "")
        self.path = host.put(
            self.folder / name,
            f'#!/bin/sh\nprintf "%s\\n" "$*" >>{self._calls}\ncd {self.folder}\n{then}\n', 0o755)
        self.env = {"BROWSER": self.path, "PATH": "/usr/bin:/bin"}

    def calls(self):
        return self._calls.read_text().splitlines()

    def wait_for(self, count=1):
        wait_until(lambda: len(self.calls()) >= count, f"{count} calls of the opener")
        return self.calls()

    def read(self, name, **options):
        """Waits for a file that `then` has renamed into place."""
        wait_until((self.folder / name).exists, f"the opener's {name}", **options)
        return (self.folder / name).read_text()

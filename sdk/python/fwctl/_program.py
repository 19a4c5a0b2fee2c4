"""Finds and calls the fwctl program."""

import json
import os
import shutil
import subprocess
from typing import Any

Path = str | os.PathLike[str]


class FwctlError(Exception):
    """fwctl itself failed. `output` is what it had printed, such as part of a patch."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


def messages(stderr: bytes) -> list[str]:
    return [line.removeprefix("fwctl: ") for line in stderr.decode(errors="replace").splitlines()]


def failure(exit_code: int, stderr: bytes, output: str = "") -> FwctlError:
    return FwctlError("\n".join(messages(stderr)) or output.partition("\n")[0]
                      or f"fwctl ended with status {exit_code}", output)


class Program:
    def __init__(self, path: Path | None) -> None:
        name = os.fspath(path or os.environ.get("FWCTL") or "fwctl")
        found = shutil.which(name)
        if not found:
            raise FwctlError(f"cannot find the program {name}; put fwctl on PATH, or set FWCTL")
        self.path = os.path.abspath(found)

    def call(self, *arguments: str, cwd: str | None = "/") -> tuple[str, list[str]]:
        """Returns the output and the messages. From `/`, a PATH operand starts at the workspace."""
        done = subprocess.run([self.path, *arguments], cwd=cwd, stdin=subprocess.DEVNULL,
                              capture_output=True)
        output = done.stdout.decode(errors="surrogateescape")
        if done.returncode != 0:
            raise failure(done.returncode, done.stderr, output)
        return output, messages(done.stderr)

    def status(self, sandbox: str) -> dict[str, Any]:
        """The status of the one live sandbox with this id, name or log."""
        found = _parse(self.call("status", "--json", "--", sandbox, cwd=None)[0])
        if len(found) > 1:
            ids = ", ".join(status["id"] for status in found)
            raise FwctlError(f"several sandboxes are named {sandbox}; give an id: {ids}")
        return found[0]

    def all_live(self) -> list[dict[str, Any]]:
        try:
            return _parse(self.call("status", "--json")[0])
        except FwctlError as error:  # the exit code says whether any is in force
            if not error.output and "no sandbox of yours is live" not in str(error):
                raise
            return _parse(error.output)


def _parse(lines: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in lines.split("\n") if line]

"""The policy file that takes a sandbox's live `allow` rules.

It is given with --use, since --policy would replace the user's and the project's files. It lies in
fwctl's runtime folder, which no workload can write. The TypeScript SDK uses the same names.
"""

import contextlib
import os
import pathlib
import re
import stat
import tempfile
import time
from typing import Any

from ._program import FwctlError, Program

_NAME = re.compile(r"/sdk/allow-[^/]+\.yaml$")

# A younger file may be that of a sandbox that is still starting.
_STALE_SECONDS = 3600


def _is_ours(folder: str) -> bool:
    return (os.path.isabs(folder) and os.access(folder, os.W_OK)
            and os.stat(folder).st_uid == os.geteuid())


def _folder() -> pathlib.Path:
    """Chosen as in fwctl's base/folders.c."""
    base = os.environ.get("XDG_RUNTIME_DIR", "")
    if base != "/run/user/0" and _is_ours(base):
        runtime = pathlib.Path(base, "fwctl")
    else:
        runtime = pathlib.Path("/run/fwctl" if _is_ours("/run") else f"/tmp/fwctl-{os.geteuid()}")
    for folder in runtime, runtime / "sdk":
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        if (not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid()
                or status.st_mode & stat.S_IWOTH):
            raise FwctlError(f"{folder} is not a folder that only you can change; "
                             "set XDG_RUNTIME_DIR to a folder of yours")
    return runtime / "sdk"


def _sweep(folder: pathlib.Path, program: Program) -> None:
    """Removes the files of sandboxes that ended with no call of stop()."""
    stale = set()
    for file in folder.glob("allow-*.yaml"):
        with contextlib.suppress(FileNotFoundError):
            if file.stat().st_mtime < time.time() - _STALE_SECONDS:
                stale.add(file.name)
    if not stale:
        return
    with contextlib.suppress(FwctlError):
        used = {os.path.basename(find(status) or "") for status in program.all_live()}
        for name in stale - used:
            remove(str(folder / name))


def create(program: Program) -> str:
    folder = _folder()
    _sweep(folder, program)
    fd, path = tempfile.mkstemp(".yaml", "allow-", folder)
    with open(fd, "w") as file:
        file.write("version: 1\n")
    return path


def find(status: dict[str, Any]) -> str | None:
    """The file of the sandbox with this status, if an SDK started it."""
    return next((file for file in status.get("policy_files", ()) if _NAME.search(file)), None)


def remove(path: str | None) -> None:
    if path:
        pathlib.Path(path).unlink(missing_ok=True)

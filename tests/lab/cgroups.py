"""Cgroups of v1 for one test, beneath those of the test process."""

import os
import pathlib
import uuid

from .waiting import wait_until

CONTROLLERS = ["memory", "cpu", "cpuacct", "pids"]


def own_folders():
    """This process's folder for each of CONTROLLERS that is in v1."""
    folders = {}
    for line in pathlib.Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        for name in set(names.split(",")) & set(CONTROLLERS):
            folders[name] = pathlib.Path(f"/sys/fs/cgroup/{names}{path}")
    return folders


def _remove(folder):
    try:
        folder.rmdir()
    except OSError:
        pass
    return not folder.exists()


class Cgroups:
    """Pass `enter` as a command's preexec_fn. `folders` has the cgroup of each controller."""

    def __init__(self):
        name = f"lab-{uuid.uuid4().hex[:8]}"
        self.folders = {controller: own / name for controller, own in own_folders().items()}
        self._distinct = set(self.folders.values())
        for folder in self._distinct:
            folder.mkdir()

    def enter(self):
        for folder in self._distinct:
            (folder / "cgroup.procs").write_text("0")

    def delegate(self, user):
        for folder in self._distinct:
            os.chown(folder, user.uid, user.uid)

    def set(self, file, value):
        (self.folders[file.split(".")[0]] / file).write_text(str(value))

    def children(self):
        return [child for folder in self._distinct for child in folder.iterdir() if child.is_dir()]

    def close(self):
        for top in self._distinct:
            for folder, _, _ in os.walk(top, topdown=False):
                wait_until(lambda: _remove(pathlib.Path(folder)), f"{folder} to be empty")

"""The TypeScript SDK, packed and installed outside the checkout, and programs that use it."""

import itertools
import re
import shutil
import subprocess

import pytest

from .agents import PATH, TOOLS
from .fwctl import ALARMS, SANITIZER_OPTIONS
from .plan import TESTER

SOURCE = TOOLS.parents[1] / "sdk/typescript"
MODULES = TOOLS / "typescript/node_modules"

PRELUDE = """
import assert from "node:assert/strict";
import * as fs from "node:fs";
"""


def readme_example(importing):
    """The first example that imports from this module."""
    blocks = re.findall(r"^```js\n(.*?)^```", (SOURCE / "README.md").read_text(), re.M | re.S)
    return next(block for block in blocks if f'from "{importing}"' in block)


@pytest.fixture(scope="session")
def node_project(lab_folder):
    """A project that has the package and nothing else."""
    if not MODULES.is_dir():
        pytest.skip("typescript is not in build/tools; scripts/test --all fetches it")
    folder = lab_folder / "typescript"
    copy, project = folder / "checkout", folder / "project"
    shutil.copytree(SOURCE, copy, ignore=shutil.ignore_patterns("node_modules", "dist", "*.tgz"))
    (copy / "node_modules").symlink_to(MODULES.resolve())
    project.mkdir()
    (project / "package.json").write_text("{}")

    def npm(cwd, *arguments):
        subprocess.run(["unshare", "--net", "npm", "--offline", "--no-audit", *arguments], cwd=cwd,
                       env={"PATH": PATH, "HOME": folder}, check=True, timeout=120)

    npm(copy, "pack", "--pack-destination", folder)
    shutil.rmtree(copy)
    npm(project, "install", *folder.glob("fwctl-*.tgz"))
    return project


class Node:
    """Runs modules as plan.TESTER in the workspace, with an environment of its own."""

    def __init__(self, host, program, project):
        self._host = host
        self._numbers = itertools.count()
        self.folder = host.scratch / "project"
        self._environment = SANITIZER_OPTIONS | {"PATH": f"{program.parent}:{PATH}",
                                                 "HOME": host.home}
        shutil.copytree(project, self.folder)

    def add_frameworks(self):
        """Node finds them above the project. The user may have no way to the checkout."""
        target = self._host.scratch / "node_modules"
        self._host.shell('mkdir "$2" && mount --bind -o ro "$1" "$2"', MODULES.resolve(), target)

    def start(self, source, env=None):
        module = self.folder / f"{next(self._numbers)}.mjs"
        module.write_text(PRELUDE + source)
        return self._host.start("node", module, user=TESTER, cwd=self._host.workspace,
                                env=self._environment | (env or {}))

    def run(self, source, env=None):
        """Its standard output. It must succeed."""
        process = self.start(source, env).wait(120)
        assert process.status == 0, process.stderr[:3000]
        assert not any(alarm in process.stderr for alarm in ALARMS), process.stderr
        return process.stdout


@pytest.fixture
def node(host, program, node_project):
    return Node(host, program, node_project)

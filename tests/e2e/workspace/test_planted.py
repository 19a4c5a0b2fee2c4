"""What a workload plants runs outside when there is no sandbox, and never after one."""

import os
import pathlib
import re
import shutil
import signal
import subprocess

import pytest

from lab import planted
from lab.fwctl import INIT
from lab.machine import PATH
from lab.plan import TESTER
from lab.planted import Plant
from lab.process import is_dead
from lab.waiting import wait_until

REPOSITORY = pathlib.Path(__file__).resolve().parents[3]

NO_SANDBOX = "no sandbox"
ENDINGS = ["write", "write, killed", "write, killed with its janitor", "review"]

# A covered path cannot be removed or renamed.
REFUSAL = "Device or resource busy"

# Plants once it has read a line, and ends when its input does.
WORKLOAD = """eval "$1"; echo started; read line
(set -e; echo "$2" >~/.gitconfig; : >ordinary; eval "$3") </dev/null
echo "planted: $?"; read line; true"""

PROGRAMS = {"claude": "claude/node_modules/*/claude-code-*/claude",
            "devcontainer": "devcontainer/node_modules/.bin/devcontainer",
            "husky": "hooks/node_modules/.bin/husky",
            "lefthook": "hooks/node_modules/lefthook-*/bin/lefthook",
            "lint-staged": "hooks/node_modules/.bin/lint-staged"}


class Project:
    """A user's home and repository, in a folder of their own."""

    def __init__(self, host, fwctl, row, path=PATH):
        self._host, self._fwctl, self._row = host, fwctl, row
        folder = self._folder = host.workspace / "user"
        self._top, self.mark = folder / "project", folder / "ran"
        home = host.put(folder / "home/.gitconfig", planted.GITCONFIG).parent
        run = host.put(folder / "run", f"#!/bin/sh\n: >{self.mark}\n", 0o755)
        self._prelude = (f"RUN={run} STATE={home}/.local/state DEEP={'d/' * 500}\n"
                         f"{planted.FUNCTIONS}\n")
        self._env = {"PATH": path, "HOME": home, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        self.outside(f"repository project; cd project; {row.before}", cwd=folder).check()
        folder.rename(host.workspace / "untouched")
        if row.exports:
            name, value = row.exports.split("=")
            self._env[name] = self._top / value
        self._workspace = (self._top / row.folder).resolve()
        self._options = {"cwd": self._workspace, "env": self._env}

    def outside(self, script, cwd=None):
        return self._host.run("sh", "-ec", self._prelude + script, user=TESTER,
                              cwd=cwd or self._top, env=self._env)

    def plant(self, ending):
        """Starts from the untouched set-up, which is cheaper to copy than to make again."""
        subprocess.run(["cp", "-a", self._host.workspace / "untouched", self._folder], check=True)
        if ending == NO_SANDBOX:
            self.outside(f"{self._row.meanwhile}\ncd {self._workspace}; {self._row.plant}").check()
            self.mark.unlink(missing_ok=True)
            return

        mode = ending.split(",")[0]
        process = self._fwctl.start("--workspace", mode, "--", "sh", "-c", WORKLOAD, "sh",
                                    self._prelude, planted.GITCONFIG, self._row.plant,
                                    stdin=subprocess.PIPE, **self._options)
        with process.popen.stdin as stdin:
            if self._row.meanwhile:
                process.wait_for_stdout("started")
                self.outside(self._row.meanwhile).check()
                if mode == "write":
                    process.log.wait_for(event="gap", covered=True)
            os.write(stdin.fileno(), b"\n")
            if "killed" in ending:
                process.wait_for_stdout("planted")
                kill(process, with_janitor="janitor" in ending)
        assert process.wait().status == (-signal.SIGKILL if "killed" in ending else 0), process
        assert "planted: 0" in process.stdout or REFUSAL in process.stderr, process

        if "janitor" in ending:
            self._check(self._fwctl.run("--", "true", **self._options))
        if mode == "review":
            self._check(self._fwctl("apply", **self._options))

    def runs(self, ending):
        """Whether the planted code runs when the user gives the row's command."""
        self.plant(ending)
        self.outside(self._row.trigger)
        ran = self.mark.exists()
        self._folder.rename(self._host.workspace / ending)
        return ran

    def _check(self, process):
        """That a row is not closed merely because nothing at all reached the real files."""
        if not (self._row.refusal and self._row.refusal in process.stderr):
            process.check()
            assert (self._workspace / "ordinary").exists(), process


def kill(process, with_janitor):
    janitor, init = map(process.descendant, ("fwctl-janitor", INIT))
    if with_janitor:
        janitor.kill()
    process.popen.kill()
    wait_until(lambda: is_dead(janitor) and is_dead(init), "the janitor and init to end")


@pytest.fixture(scope="session")
def tools_path(lab_folder):
    """A PATH with the programs of build/tools, copied to where the lab's user can read them."""
    folder = lab_folder / "planted"
    (folder / "bin").mkdir(parents=True)
    for name, pattern in PROGRAMS.items():
        tool = pattern.split("/")[0]
        if not (REPOSITORY / "build/tools" / tool).exists():
            pytest.skip(f"build/tools/{tool} is missing; scripts/test --all fetches it")
        if not (folder / tool).exists():
            shutil.copytree(REPOSITORY / "build/tools" / tool, folder / tool, symlinks=True)
        (folder / "bin" / name).symlink_to(next(folder.glob(pattern)))
    return f"{folder}/bin:{PATH}"


def cases(rows):
    return [pytest.param(row, id=re.sub(r"\W+", "-", row.name).strip("-"),
                         marks=[] if row.is_core else [pytest.mark.slow]) for row in rows]


def test_a_folder_that_cannot_be_searched_stops_the_start(outside, sh):
    outside("git init -q; git init -q a/sub; chmod 0 a").check()
    result = sh("chmod 755 a; git -C a/sub config core.fsmonitor planted")
    assert result.status == 125 and "open it with chmod u+rx" in result.stderr


def check(host, fwctl, row, path=PATH):
    project = Project(host, fwctl, row, path)
    assert project.runs(NO_SANDBOX), "nothing ran, even with no sandbox"
    assert list(filter(project.runs, ENDINGS)) == [
        ending for ending in ENDINGS if ending.split(",")[0] in row.open_under]


@pytest.mark.parametrize("row", cases(row for rows in planted.GROUPS.values() for row in rows
                                      if rows is not planted.TOOLS))
def test_git(host, fwctl, row):
    check(host, fwctl, row)


@pytest.mark.tools
@pytest.mark.parametrize("row", cases(planted.TOOLS))
def test_another_tool(host, fwctl, row, tools_path):
    check(host, fwctl, row, tools_path)


def expand(pattern):
    """A shell's brace expansion."""
    braces = re.search(r"\{(.*?)\}", pattern)
    if not braces:
        return [pattern]
    return [path for choice in braces[1].split(",")
            for path in expand(pattern[:braces.start()] + choice + pattern[braces.end():])]


def section(page, title):
    return (REPOSITORY / "docs" / page).read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]


def documented_paths():
    """The path and tool of each row, in the order that protected.c needs."""
    rows = re.findall(r"^\| ([^|]+) \| (`[^|]+) \|", section("protected-paths.md", "Other tools"),
                      re.MULTILINE)
    return sorted(((path, tool) for tool, cell in rows for pattern in re.findall("`(.*?)`", cell)
                   for path in expand(pattern)), key=lambda row: row[0].split("/"))


def rows_in_source(table):
    source = (REPOSITORY / "launcher/changes/protected.c").read_text()
    return re.findall(r'\{"(.*?)", "(.*?)"\}', source.split(f" {table}[] = ")[1].split("};")[0])


def test_the_manual_lists_the_built_in_paths():
    assert rows_in_source("table") == documented_paths()
    runners = re.findall("`([^ `]+)`[,.]", section("protected-paths.md", "Files that a build runs"))
    assert sorted(name for name, _ in rows_in_source("runners")) == sorted(runners)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [NO_SANDBOX, *ENDINGS])
def test_every_documented_path_is_protected(host, fwctl, ending):
    """The suite lacks most of these tools, so this looks at the files that they would read."""
    paths = [path for path, _ in documented_paths()]
    old = [f"old/{path}" for path in paths] + [f"folders/old/{path}/a" for path in paths]
    new = [f"{folder}{path}" for path in paths for folder in ("", "new/sub/")]
    new += [f"folders/new/{path}/a" for path in paths]

    def fill(files, text):
        folders = {str(pathlib.PurePath(file).parent) for file in files}
        return (f"mkdir -p {' '.join(folders)};"
                f"for file in {' '.join(files)}; do echo {text} >$file; done")

    project = Project(host, fwctl, Plant("", fill(old + new, "planted"), before=fill(old, "yours")))
    project.plant(ending)
    found = project.outside("grep -rlx planted . || true").stdout.split()
    assert sorted(found) == sorted(f"./{file}" for file in old + new if ending == NO_SANDBOX)
    if ending != NO_SANDBOX:
        assert project.outside(f"cat {' '.join(old)}").stdout == "yours\n" * len(old)


def test_the_threat_model_shows_the_table():
    lines = ["| Planted code | `write` | `review`, then `apply` |", "|---|---|---|"]
    for title, rows in planted.GROUPS.items():
        lines.append(f"| **{title}** | | |")
        for row in rows:
            cells = ["**open**" if mode in row.open_under else "closed"
                     for mode in ("write", "review")]
            lines.append(f"| {' | '.join([row.name, *cells])} |")
    assert "\n".join(["", *lines, "", ""]) in section("threat-model.md", "Planted code")

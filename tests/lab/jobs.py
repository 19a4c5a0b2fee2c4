"""The differential test: a job gives the same result inside as outside, or fwctl says why."""

import dataclasses
import pathlib
import re
import shlex
import subprocess
from typing import Callable, NamedTuple

import pytest

from .machine import PATH
from .plan import TESTER

TIMEOUT = 240
TOOLS = pathlib.Path(__file__).resolve().parents[2] / "build/tools"

# What a login shell has. With the dates fixed, the same commands give the same commits.
LOGIN = {"PATH": PATH, "USER": TESTER.name, "LOGNAME": TESTER.name, "SHELL": "/bin/sh",
         "LANG": "C.UTF-8", "TERM": "xterm-256color"}
PRELUDE = "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'\n"

# Every job's home has these.
LIVED_IN = {
    ".gitconfig": "[user]\nname = A Tester\nemail = tester@host.example\n"
                  "[init]\ndefaultBranch = trunk\n",
    ".profile": "export EDITOR=vi\n",
    "Documents/diary": "not for the sandbox\n",
}

ADVICE = re.compile(r"to allow it: fwctl (allow .*?)(?: \(.*)?$", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class Job:
    """Scripts are for `sh -e`, and start in the workspace.

    script   the work; it must succeed outside, and its standard output is compared
    shows    text that the result must hold, so that it is not the same for being empty
    files    {path: text}, from the workspace or from "~/"; one that starts with "#!" is a program
    env      more variables of the user's shell; "~/" in a value is the home folder
    prepare  prepare(host, internet) runs first, and may return more variables
    before   a script that the user ran earlier, outside
    after    a script that looks, from outside, at what the job left; its output is compared too
    says     what fwctl says when the job differs inside; without it, the job must not differ
    flags    the remedy that fwctl then names; by default, each `fwctl allow` on a line that `says`
    marks    names of pytest markers
    """
    name: str
    script: str
    shows: str
    files: dict = dataclasses.field(default_factory=dict)
    env: dict = dataclasses.field(default_factory=dict)
    prepare: Callable = None
    before: str = ""
    after: str = ""
    says: str = ""
    flags: tuple = ()
    marks: tuple = ()


class Result(NamedTuple):
    status: int
    output: str
    left: str


def each(jobs):
    """Gives a test each of these as `job`."""
    return pytest.mark.parametrize("job", [
        pytest.param(job, id=job.name, marks=[getattr(pytest.mark, name) for name in job.marks])
        for job in jobs])


def bind_tool(host, name):
    """Installs build/tools/NAME in a system folder of the host, and returns that."""
    if not (TOOLS / name).exists():
        pytest.skip(f"build/tools/{name} is missing; scripts/test --all fetches it")
    host.shell('mount --bind -o ro "$1" /usr/src', TOOLS / name)
    return "/usr/src"


class Desk:
    """A user's home and project, which are put back before each run of the job."""

    def __init__(self, job, fwctl, host, internet):
        self._job, self._fwctl, self._host = job, fwctl, host
        for path, text in ({f"~/{path}": text for path, text in LIVED_IN.items()}
                           | job.files).items():
            host.put(self._expand(path), text, 0o755 if text.startswith("#!") else 0o644)
        more = job.prepare(host, internet) if job.prepare else None
        self.env = {name: self._expand(str(value)) for name, value in
                    (LOGIN | {"HOME": host.home} | job.env | (more or {})).items()}
        if job.before:
            self._shell(job.before).check()
        self._saved = host.home.with_name("saved")
        self._saved.mkdir()
        subprocess.run(["cp", "-a", host.home, host.workspace, self._saved], check=True)

    def _expand(self, text):
        return text.replace("~/", f"{self._host.home}/")

    def _shell(self, script):
        return self._host.run("sh", "-ec", PRELUDE + script, user=TESTER, env=self.env,
                              cwd=self._host.workspace, timeout=TIMEOUT)

    def _result(self, process):
        left = self._shell(self._job.after).stdout if self._job.after else ""
        return Result(process.status, process.stdout, left), process

    def reset(self):
        folders = [self._host.home, self._host.workspace]
        subprocess.run(["find", *folders, "-mindepth", "1", "-delete"], check=True)
        subprocess.run(["cp", "-a", *(self._saved / folder.name for folder in folders),
                        self._host.home.parent], check=True)

    def fwctl(self, *arguments):
        return self._fwctl(*arguments, env=self.env).check()

    def outside(self):
        return self._result(self._shell(self._job.script))

    def inside(self, *flags):
        return self._result(self._fwctl.run(*flags, "--", "sh", "-ec", PRELUDE + self._job.script,
                                            env=self.env, timeout=TIMEOUT))


def compare(job, fwctl, host, internet):
    """Runs the job outside, and then inside after `fwctl init`. Returns the last `fwctl run`."""
    desk = Desk(job, fwctl, host, internet)
    expected, process = desk.outside()
    assert expected.status == 0, process
    assert job.shows in expected.output + expected.left, process

    desk.reset()
    host.packets.clear()
    desk.fwctl("init")
    result, process = desk.inside()
    assert not job.says or result != expected, process
    remedies = []
    # A lookup has no port, so a denied name may be followed by a denied port.
    for _ in range(2 if job.says else 0):
        if result == expected:
            break
        said = "\n".join(line for line in process.stderr.splitlines() if job.says in line)
        remedies += [] if job.flags else ADVICE.findall(said)
        assert said and (job.flags[0] in process.stderr if job.flags else remedies), process
        desk.reset()
        desk.fwctl("init")
        for command in dict.fromkeys(remedies):
            desk.fwctl(*shlex.split(command))
        result, process = desk.inside(*job.flags)
    assert result == expected, process
    return process

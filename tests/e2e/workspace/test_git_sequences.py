"""Git gives the same results with no sandbox, under `write`, and under `review` and `apply`.

Where it does not, the row in lab/git_sequences.py says what differs, and how fwctl explains it.
"""

import contextlib
import difflib
import os
import pathlib
import re
import shutil
import tempfile

import pytest

from lab.git_sequences import SEQUENCES
from lab.git_world import ENV_FLAGS, ENVIRONMENT, PRELUDE
from lab.host import Host

pytest_plugins = ["lab.git_world"]

# The refs by which a review's commits arrive.
FWCTL_REFS = re.compile(r"^\w+ refs/(heads/)?fwctl/.*\n?", re.M)


@pytest.fixture(scope="module")
def host(shared_internet, lab_folder):
    """One for all rows, since a new one would take as long as a row does."""
    with tempfile.TemporaryDirectory(dir=lab_folder) as folder:
        os.chmod(folder, 0o755)
        with contextlib.closing(Host(shared_internet, pathlib.Path(folder))) as host:
            yield host


def require(condition, message):
    """Unlike `assert`, it adds no dump of whole states to the message."""
    if not condition:
        raise AssertionError(message)


def differences(expected, actual):
    """{aspect: {a file or repository: a diff}}"""
    found = {}
    for aspect in expected.keys() | actual.keys():
        for place in expected[aspect].keys() | actual[aspect].keys():
            texts = [state[aspect].get(place, "absent") for state in (expected, actual)]
            if aspect == "refs":
                texts = [FWCTL_REFS.sub("", text).replace(" \n", "\n").strip() for text in texts]
            if texts[0] != texts[1]:
                lines = difflib.unified_diff(*(text.split("\n") for text in texts), n=0)
                found.setdefault(aspect, {})[place] = "\n".join(
                    f"    {line[:200]}" for line in list(lines)[2:20] if not line.startswith("@@"))
    return found


def show(found):
    return "".join(f"\n  {aspect} of {place}:\n{diff}" for aspect in sorted(found)
                   for place, diff in sorted(found[aspect].items())[:6])


class Trial:
    """One row, from its start."""

    def __init__(self, world, host, row):
        self.world, self.host, self.row = world, host, row
        self.workspace = world.folder / row.workspace
        shutil.rmtree(host.home / ".local", ignore_errors=True)
        world.reset(host, row.start)
        if row.before:
            world.must(host, row.before, cwd=row.workspace)

    def state(self, result, is_final=True):
        state = self.world.describe(self.host)
        state["output"]["the script"] = result.stdout
        state["exit"]["the script"] = str(result.status)
        if is_final and self.row.after:
            after = self.world.run(self.host, self.row.after, cwd=self.row.workspace)
            state["after"]["the script"] = f"{after.stdout}exit status {after.status}"
        return state


def check_held(trial, plain, result, held, said):
    """Until they are named, the held paths differ, and no other file does."""
    found = differences(plain, trial.state(result, is_final=False))
    paths = [os.path.normpath(f"{trial.row.workspace}/{path}") + "/" for path in held]
    others = [file for file in found.get("files", ())
              if not any(f"{file}/".startswith(path) or path.startswith(f"{file}/")
                         for path in paths)]
    require(not others, f"more than {held} differs: {others}")
    require(found.keys() & {"files", "config"}, f"{held} reached the real files unasked")
    for path in held:
        require(path in said, f"fwctl did not name {path}")


def check_mode(trial, fwctl, plain, mode, said):
    """Appends to `said` all that fwctl says."""
    row, expected = trial.row, getattr(trial.row, mode)

    def command(*arguments):
        result = fwctl(*arguments, cwd=trial.workspace, env={"PATH": ENVIRONMENT["PATH"]})
        said.append(f"$ fwctl {' '.join(arguments)}\n{result.stdout}{result.stderr}")
        require(result.status == 0, f"{arguments[0]} exited with {result.status}")
        return result.stdout + result.stderr

    result = fwctl("run", *ENV_FLAGS, *row.flags, "--workspace", mode, "--name", mode, "--",
                   "sh", "-ec", PRELUDE + row.script, cwd=trial.workspace)
    said.append(words := result.stderr)
    if mode == "review":
        words += command("apply", mode)
    if expected.held:
        check_held(trial, plain, result, expected.held, words)
        words += command("apply", mode, "--", *expected.held)

    state = trial.state(result)
    found = differences(plain, state)
    require(found.keys() == expected.differs,
            f"{sorted(found)} differ, and the row states {sorted(expected.differs)}{show(found)}")
    for phrase in expected.says:
        require(phrase in words, f"fwctl did not say {phrase!r}")
    if "output" not in found:
        for repository, refs in plain["refs"].items():
            lost = [line for line in refs.splitlines()
                    if line.split()[0] not in state["refs"].get(repository, "")]
            require(not lost, f"no ref of {repository} has {lost}")
    if not found:
        require("nothing waits" in command("diff", "--stat", mode).lower(), "something still waits")


@pytest.mark.parametrize("row", [
    pytest.param(row, id=row.name, marks=[getattr(pytest.mark, row.marker)] if row.marker else [])
    for row in SEQUENCES])
def test_git_agrees_with_no_sandbox(fwctl, host, world, row):
    trial = Trial(world, host, row)
    result = world.run(host, row.script, cwd=row.workspace)
    assert result.status == row.status, result.stdout
    plain = trial.state(result)
    assert plain["after"].get("the script", "exit status 0").endswith("exit status 0")

    failures = []
    for mode in "write", "review":
        said = []
        try:
            check_mode(Trial(world, host, row), fwctl, plain, mode, said)
        except AssertionError as failure:
            failures.append(f"under {mode}: {failure}\n{''.join(said)}")
    if failures:
        pytest.fail("\n".join([row.script, *failures]), pytrace=False)


@pytest.mark.slow
@pytest.mark.parametrize("start, is_overlay", [("project", False), ("large", True)])
def test_the_rows_meet_both_copies_and_overlays(review, host, world, start, is_overlay):
    world.reset(host, start)
    kinds = review("stat -f -c %T .git/objects build .", cwd=world.folder / "project")
    objects, build, workspace = kinds.check().stdout.split()
    assert objects == build == ("overlayfs" if is_overlay else workspace)

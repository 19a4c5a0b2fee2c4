"""A folder of repositories that can be put back to a known start, and read as a user sees it."""

import collections
import os
import pathlib
import shutil
import stat
import subprocess

import pytest

from .machine import PATH
from .plan import ALLOWED, GIT, TESTER

FORGE_URL = f"https://{ALLOWED.name}/git/world.git"

# With the names and dates fixed, the same commands give the same commits.
ENVIRONMENT = {
    **{f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in (
        ("NAME", "tester"), ("EMAIL", "tester@host.example"), ("DATE", "1700000000 +0000"))},
    "GIT_EDITOR": "true", "GIT_ALLOW_PROTOCOL": "file:https", "LC_ALL": "C", "PATH": PATH}
ENV_FLAGS = [word for name, value in ENVIRONMENT.items() for word in ("--env", f"{name}={value}")]

# Every script can call these.
PRELUDE = """
exec 2>&1
edit() { for file; do mkdir -p "$(dirname "$file")"; echo "more of $file" >>"$file"; done; }
commit() { edit "$@"; git add -- "$@"; git commit -m "Edit $*"; }
program() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\\n%s\\n' "$2" >"$1"; chmod +x "$1"; }
fails() { if "$@"; then exit 99; else echo "exit status $?"; fi; }
"""

PROJECT = """
git init -b main project; cd project
printf 'build/\\n*.log\\n' >.gitignore; program run.sh true; ln -s README link
edit README src/a src/b docs/guide .vscode/settings.json .claude/settings.json .envrc
git add .; git commit -m Start; git tag -am 'The first release' v1
commit src/a
git switch -c feature; commit src/feature; commit docs/feature
git switch -c clash main; echo clash >>src/b; git commit -am Clash
git switch main; commit src/b; commit docs/guide
git switch -c ahead; commit src/ahead
git switch -c editor main; commit .vscode/settings.json src/a
git switch -c agent main; commit .claude/settings.json .claude/commands/new.md
git switch -c direnv main; commit .envrc
git switch -c no-editor main; git rm -r .vscode; git commit -m 'Remove the settings'
git switch -c nested main; commit docs/.vscode/tasks.json
git switch main; git branch merged v1; edit build/output
"""

# The remote has a commit on main and a branch that the project has not fetched.
REMOTE = """
cd project; git init --bare -b main ../origin.git; git remote add origin ../origin.git
git push -u origin main feature:shared
git clone ../origin.git ../other; cd ../other
commit theirs; git push; git switch -c news; commit news; git push origin news; rm -rf ../other
"""

LIBRARY = """
git init -b main draft; cd draft; commit code; commit code; cd ..
git clone --bare draft library.git; rm -rf draft
"""

SUBMODULE = """
cd project; git submodule add "$PWD/../library.git" lib; git commit -m 'Add the library'
git switch -c old-library; git -C lib checkout HEAD~; git commit -am 'Use the old library'
git switch main; git -C lib switch main
"""

LFS = """
cd project; git lfs install --local; git lfs track '*.bin'; seq 1000 >data.bin
git add .; git commit -m 'Add data'
git switch -c more-data; seq 2000 >data.bin; git commit -am 'Add more data'; git switch main
"""

# Enough loose objects and ignored files that a review overlays their folders.
LARGE = """
cd project; git switch -c history; mkdir many; seq 1500 | split -l 1 -a 3 - many/
git add many; git -c gc.auto=0 commit -m 'Add many files'; mv many build; git switch -f main
"""

# name: (the start that it adds to, a script that runs in the world's folder)
STARTS = {
    "empty": (None, "mkdir project"),
    "project": (None, PROJECT),
    "remote": ("project", REMOTE),
    "forge": ("remote", f"git -C project remote set-url origin {FORGE_URL}; mv origin.git forge; "
                        "git -C forge config http.receivepack true"),
    "worktree": ("project", "git -C project worktree add ../linked feature"),
    "library": ("project", LIBRARY),
    "submodule": ("library", SUBMODULE),
    "lfs": ("project", LFS),
    "large": ("project", LARGE),
}

# A copy has other inodes than the index remembers.
REFRESH = 'for checkout; do git -C "$checkout" update-index -q --refresh; done'

# Prints sections that start with "@ASPECT REPOSITORY". It changes nothing. What `git status` calls
# a detached HEAD comes from the reflog, which `apply` does not copy.
DESCRIBE = """
set +e; export GIT_OPTIONAL_LOCKS=0; top=$PWD
for repository; do
    cd "$top/$repository"
    echo "@refs $repository"; git for-each-ref --format='%(objectname) %(refname) %(symref)'
    echo "@objects $repository"; git fsck --connectivity-only --no-dangling
    echo "@config $repository"; git config --list | sort -s -t= -k1,1
    [ -e .git ] || continue
    echo "@head $repository"; git symbolic-ref -q HEAD; git rev-parse -q --verify HEAD
    echo "@status $repository"; git status | grep -v '^HEAD detached'; git ls-files --stage -v
    echo "@worktrees $repository"; git worktree list --porcelain | grep -v '^HEAD\\|^branch\\|^det'
done; true
"""

# What counts in a git folder, and DESCRIBE may not show.
GIT_FOLDER_FILES = ["hooks/*", "info/exclude", "info/attributes", "info/sparse-checkout",
                    "modules/*/config", "worktrees/*/gitdir"]


def describe_file(path):
    mode = path.lstat().st_mode
    content = (os.readlink(path) if stat.S_ISLNK(mode) else
               path.read_bytes() if stat.S_ISREG(mode) else "")
    return f"{stat.filemode(mode)} {content!r}"


class World:
    """Its `folder` is the same after each reset, since git keeps absolute paths."""

    def __init__(self, folder, internet):
        self.folder = folder / "world"
        self._starts = folder / "starts"
        self._starts.mkdir(parents=True)
        internet.shell('ln -s "$1" /run/git/world.git', self.folder / "forge", user=GIT)

    def run(self, host, script, *arguments, cwd="."):
        """Runs a script as the user, with no sandbox. Its errors go to its standard output."""
        return host.run("sh", "-ec", PRELUDE + script, "sh", *arguments, user=TESTER,
                        cwd=self.folder / cwd, env=ENVIRONMENT | {"HOME": host.home})

    def must(self, host, script, *arguments, **options):
        result = self.run(host, script, *arguments, **options)
        assert result.status == 0, result.stdout
        return result.stdout

    def reset(self, host, start):
        """Each start is built the first time that it is asked for."""
        shutil.rmtree(self.folder, ignore_errors=True)
        if start is None:
            self.folder.mkdir()
            os.chown(self.folder, TESTER.uid, TESTER.uid)
        elif (self._starts / start).exists():
            subprocess.run(["cp", "-a", self._starts / start, self.folder], check=True)
            self.must(host, REFRESH, *(path.parent for path in self._walk() if path.name == ".git"))
        else:
            parent, script = STARTS[start]
            self.reset(host, parent)
            self.must(host, script)
            if start == "forge":
                host.shell('chown -R "$1" "$2"', GIT.uid, self.folder / "forge")
            self.folder.rename(self._starts / start)
            self.reset(host, start)

    def _walk(self):
        """Git folders are listed, but not entered."""
        for parent, folders, files in os.walk(self.folder):
            yield from (pathlib.Path(parent, name) for name in folders + files)
            folders[:] = [name for name in folders if not name.endswith(".git") and name != "forge"]

    def describe(self, host):
        """{aspect: {a file or repository: text}}, with paths that start from `folder`."""
        paths = list(self._walk())
        repositories = sorted(path.parent if path.name == ".git" else path
                              for path in paths if path.name.endswith(".git"))
        paths += [file for path in paths if path.name.endswith(".git")
                  for pattern in GIT_FOLDER_FILES for file in path.glob(pattern)]
        state = collections.defaultdict(dict)
        state["files"] = {str(path.relative_to(self.folder)): describe_file(path) for path in paths}
        text = self.must(host, DESCRIBE, *(path.relative_to(self.folder) for path in repositories))
        for section in ("\n" + text).split("\n@")[1:]:
            heading, _, body = section.partition("\n")
            aspect, repository = heading.split(" ", 1)
            state[aspect][repository] = body.strip()
        return state


@pytest.fixture(scope="session")
def world(lab_folder, shared_internet):
    return World(lab_folder / "git", shared_internet)

"""A policy that is found in a parent folder, $FWCTL_PROJECT, and what `init` writes of files."""

import json
import re
import shlex

import pytest

from lab.plan import TESTER

KEY = "-----BEGIN PRIVATE KEY-----\n"


@pytest.fixture
def sub(host, outside):
    host.put("top.txt", "top\n")
    host.put("backend/code", "code\n")
    outside("git init -q; git add .; git commit -qm first").check()
    return host.workspace / "backend"


@pytest.fixture
def project(fwctl, host):
    def write(folder=host.workspace, **filesystem):
        host.put(folder / "fwctl.yaml", json.dumps({"version": 1, "filesystem": filesystem}))
        fwctl("trust", cwd=folder).check()
    return write


def test_relative_paths_apply_from_the_policys_folder_and_from_here(sh, host, sub, project):
    for name in "backend/.env", "backend/local", "local", "top.key", "backend/deep/a.key":
        host.put(name, "secret\n")
    project(write=["$FWCTL_PROJECT"], hide=["backend/.env", "local", "*.key"],
            protect=["backend/code", "top.*"])
    result = sh("cat .env local ../local ../top.key deep/a.key; test ! -w code -a ! -w ../top.txt",
                cwd=sub).check()
    assert result.stdout == "" and "not hiding" not in result.stderr


def test_a_flags_relative_path_applies_only_from_here(sh, sub, project):
    project(write=["$FWCTL_PROJECT"])
    assert sh("cat ../top.txt", "--hide", "top.txt", cwd=sub).check().stdout == "top\n"


def test_the_view_does_not_widen_by_itself(sh, host, sub, project):
    host.put("backend/.env", "secret\n")
    project(hide=["backend/.env"])
    assert sh("cat .env; ls -A ..", cwd=sub).check().stdout == "backend\n"


@pytest.mark.parametrize("has_policy", [False, True])
def test_the_remedy_for_a_repository_out_of_view_works(sh, sub, project, has_policy):
    if has_policy:
        project()
    blind = sh("git status", cwd=sub)
    assert blind.status == 128
    flags = shlex.split(re.search("git cannot see its repository.* or add (.*)", blind.stderr)[1])
    result = sh("git commit -qm new --allow-empty", *flags, cwd=sub).check()
    assert "repository" not in result.stderr


def test_git_works_from_a_subfolder_after_init(fwctl, sh, outside, sub):
    assert "write: [$FWCTL_PROJECT]" in fwctl("init").check().stdout
    result = sh("echo more >>code; git commit -qam second", cwd=sub).check()
    assert "repository" not in result.stderr
    assert outside("git log --format=%s").stdout == "second\nfirst\n"
    assert "0 warnings" in fwctl("check", "--strict", cwd=sub).check().stdout


@pytest.mark.parametrize("mode, can_write",
                         [("read", False), ("overlay", True), ("review", True)])
@pytest.mark.parametrize("spelling", ["$FWCTL_PROJECT", "${FWCTL_PROJECT}/"])
def test_the_project_has_the_workspaces_mode(sh, host, sub, project, mode, can_write, spelling):
    project(write=[spelling], workspace=mode)
    for folder in host.workspace, sub:
        result = sh(f"cd {host.workspace}; cat top.txt; echo changed >top.txt", cwd=folder)
        assert (result.stdout, result.status == 0) == ("top\n", can_write)
    assert (host.workspace / "top.txt").read_text() == "top\n"


def test_the_callers_variable_is_not_used(sh, host, sub):
    other = host.put(host.scratch / "other/file", "").parent
    sh(f"test ! -e {other}; test ! -s code", "--write", "$FWCTL_PROJECT", "--hide",
       "$FWCTL_PROJECT/code", cwd=sub, env={"FWCTL_PROJECT": str(other)}).check()


@pytest.mark.parametrize("name, widens", [("fwctl.yaml", True), ("shared.yaml", False)])
def test_a_given_file_is_the_projects_only_if_it_could_have_been_found(sh, host, sub, name, widens):
    host.put(name, "version: 1\nfilesystem:\n  write: [$FWCTL_PROJECT]\n")
    assert sh("test -e ../top.txt", "--policy", f"../{name}", cwd=sub).status == (not widens)


def test_the_home_is_never_granted_as_a_project(fwctl, sh, host, project):
    folder = host.put(host.home / "code/file", "").parent
    host.put(host.home / "private", "")
    assert "FWCTL_PROJECT" not in fwctl("init", cwd=host.home).check().stdout
    project(host.home, write=["$FWCTL_PROJECT"])
    result = sh("touch file; test ! -e ~/private", cwd=folder).check()
    assert "not granting $FWCTL_PROJECT" in result.stderr


def test_a_linked_worktree_is_its_own_project_under_the_same_trust(fwctl, sh, host, outside, sub):
    fwctl("init").check()
    linked = host.put(host.scratch / "trees/file", "").parent / "linked"
    outside(f"git add .; git commit -qm policy; git worktree add -q {linked}").check()
    sh(f"echo more >>../top.txt; git commit -qam third; test ! -e {host.workspace}/top.txt",
       cwd=linked / "backend").check()
    assert (fwctl("check", "--effective", cwd=linked).check().stdout
            == fwctl("check", "--effective").check().stdout)


def test_the_projects_grant_restricts_nothing_under_up(fences):
    fence = fences.make("shared")
    fence.write("version: 1\nfilesystem:\n  write: [$FWCTL_PROJECT]\n")
    assert fences.entry_point(fence, TESTER.name).run("/bin/ls", "/var").status == 0


def test_init_hides_untracked_secrets_and_no_more(fwctl, sh, host, outside, sub):
    secrets = [".env", ".env.local", "backend/.env", "certs/a [1].pem", "ignored/a.key", "~b.key"]
    others = [".env.example", ".env.test", "certs/ca.pem", "node_modules/x/a.key", ".npmrc",
              "ignored/deep/a.key"]
    for name in secrets + others:
        host.put(name, "certificate\n" if name == "certs/ca.pem" else KEY)
    host.put(".gitignore", "ignored/\n")
    outside("git add .env.test").check()
    assert "hiding .env and the other untracked secrets" in fwctl("init").check().stderr
    empty = sh("find . -name .git -prune -o -type f -empty -printf '%P\\n'").check().stdout
    assert sorted(empty.splitlines()) == secrets

"""Git in a sandbox: identity, linked worktrees and submodules."""

import pytest

from lab.files import written
from lab.plan import TESTER

SECRET = "planted-secret"
IDENTITY = "[user]\nname = Ada\nemail = ada@example.com\n"


@pytest.fixture
def sh(fwctl):
    return lambda script, *flags, **options: fwctl.run(*flags, "--", "sh", "-c", script, **options)


@pytest.fixture
def outside(host):
    host.put(host.home / ".gitconfig", IDENTITY)
    return lambda script: host.shell(script, user=TESTER, cwd=host.workspace,
                                     env={"HOME": str(host.home)})


@pytest.fixture
def main(outside, host):
    """A repository, of which the workspace is a linked worktree."""
    path = host.scratch / "main"
    outside(f"""git init -q {path}; cd {path}; git commit -qm first --allow-empty
                git worktree add -qb topic {host.workspace}; git worktree add -q ../other
                echo {SECRET} >notes""")
    return path


def test_only_the_includes_that_hold_come_along(sh, host):
    host.put(host.home / ".config/git/config", '[User]\nName = "Ada \\"A\\" L" # comment\n')
    host.put(host.home / "work", "[user] email = work@example.com\n")
    host.put(host.home / "play", "[user] email = play@example.com\n")
    host.put(host.home / ".gitconfig", f"""
        [user]
            email = home@example.com
            signingkey = {SECRET}
        [credential]
            helper = {SECRET}
        [includeIf "gitdir:{host.workspace}/"]
            path = ~/work
        [includeIf "gitdir:~/games/"]
            path = play""")
    assert sh("git config --global --list").stdout.splitlines() == [
        'user.name=Ada "A" L', "user.email=home@example.com", "user.email=work@example.com"]


def test_a_configuration_that_includes_itself_ends(sh, host):
    host.put(host.home / ".gitconfig", IDENTITY + "[include]\n" + "path = .gitconfig\n" * 9)
    assert sh("git config user.name").stdout == "Ada\n"


def test_a_linked_worktree_can_commit(sh, outside, host, main):
    host.put("file", "")
    status = outside("git status")
    result = sh(f"git status; cat {main}/notes; git add -A && git commit -qm second").check()
    assert result.stdout == status
    assert outside(f"git -C {main} log -1 --format='%s %an' topic") == "second Ada\n"


@pytest.mark.parametrize("workspace", ["read", "overlay"])
def test_the_main_repository_follows_the_workspaces_mode(sh, outside, main, workspace):
    result = sh("git commit -qm second --allow-empty; git log -1 --format=%s",
                "--workspace", workspace)
    assert result.stdout == {"read": "first\n", "overlay": "second\n"}[workspace]
    assert outside("git log --format=%s") == "first\n"


def test_the_main_repositorys_configuration_is_protected(sh, main):
    paths = ["description", "config", "hooks/pre-commit", "worktrees/other/commondir",
             "worktrees/workspace/commondir"]
    assert written(sh, main / ".git", paths) == ["description"]


@pytest.mark.parametrize("named", [".git", ".git/worktrees/other"])
def test_a_repository_that_does_not_link_back_is_not_shown(sh, host, main, named):
    host.put(".git", f"gitdir: {main}/{named}\n")
    result = sh(f"ls {main}/.git; echo ran")
    assert result.stdout == "ran\n" and "does not link back" in result.stderr


@pytest.fixture
def submodule(outside, host):
    outside(f"""git init -q {host.scratch}/lib; git -C {host.scratch}/lib commit -qm a --allow-empty
                git init -q
                git -c protocol.file.allow=always submodule -q add {host.scratch}/lib deps/lib""")
    return host.workspace / "deps/lib"


def test_submodules_are_protected_and_work(sh, host, submodule):
    sh("git -C deps/lib commit -qm b --allow-empty && git add -A && git commit -qm c").check()
    paths = [f".git/modules/deps/lib/{name}" for name in ("description", "config", "hooks/update")]
    assert written(sh, host.workspace, [*paths, "deps/lib/.git"]) == paths[:1]


def test_a_submodule_can_be_the_workspace(sh, outside, submodule):
    sh("git commit -qm b --allow-empty && git config a.b c", cwd=submodule).check()
    assert "a.b" not in outside("git -C deps/lib config --list")


@pytest.mark.parametrize("grant, stays", [("main/.git", True), ("main", True), ("other", False)])
def test_read_beats_the_automatic_grant(sh, host, main, grant, stays):
    result = sh("git status && git commit -qm b --allow-empty", "--read", str(host.scratch / grant))
    assert "On branch topic" in result.stdout and (result.status != 0) == stays


def test_a_bare_repository_is_protected(sh, outside, host):
    outside("git init -q --bare")
    assert written(sh, host.workspace, ["description", "config", "hooks/update"]) == ["description"]


@pytest.mark.parametrize("folder", [".git/modules/deps", ".git", "deps"])
def test_a_closed_folder_stops_the_launch(sh, host, submodule, folder):
    sh(f"chmod 600 {folder}").check()
    result = sh("echo ran")
    assert (result.status, result.stdout) == (125, "")
    assert f"{host.workspace}/{folder}: Permission denied" in result.stderr


def test_submodules_are_found_without_gitmodules(sh, host, submodule):
    sh(": >.gitmodules; touch .git/modules/deps/config; chmod 300 .git/modules").check()
    paths = ["deps/lib/.git", ".git/modules/deps/lib/config", "deps/lib/a"]
    assert written(sh, host.workspace, paths) == ["deps/lib/a"]


def test_what_the_configuration_names_is_protected(sh, outside, host):
    outside("""git init -q; mkdir -p mine ours scripts .git/hooks
        touch scripts/a scripts/b scripts/c second; git config include.path ../first
        git config -f first includeIf.onbranch:other.path second
        git config -f second core.hooksPath ours; git config --global core.hooksPath mine
        ln -s ../../scripts/a .git/hooks/pre-push; ln -s ../scripts/b ours/pre-push""")
    paths = "first second mine/hook ours/hook scripts/a scripts/b scripts/c".split()
    assert written(sh, host.workspace, paths) == ["scripts/c"]


def test_too_many_includes_stop_the_launch(sh, outside):
    outside("git init -q; for i in $(seq 300); do touch $i; echo '[include]' path=../$i; done"
            " >>.git/config")
    result = sh("echo ran")
    assert result.status == 125 and "too many includes" in result.stderr

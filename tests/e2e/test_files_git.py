"""Git in a sandbox: identity, linked worktrees and submodules."""

import pytest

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


def test_only_the_name_and_address_come_along(sh, host):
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
        'user.name=Ada "A" L', "user.email=work@example.com"]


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
    result = sh(f"""cd {main}/.git; mv worktrees moved && echo moved
        for path in description config hooks/pre-commit worktrees/*/commondir worktrees/*/gitdir
        do (echo >>$path) && echo $path; done""")
    assert result.stdout == "description\n"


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


def test_submodules_are_protected_and_work(sh, submodule):
    result = sh("""m=.git/modules/deps/lib; mv deps moved && echo moved
        for path in $m/description $m/config $m/hooks/pre-commit deps/lib/.git
        do (echo >>$path) && echo ${path##*/}; done
        git -C deps/lib commit -qm b --allow-empty && git add -A && git commit -qm c""").check()
    assert result.stdout == "description\n"


def test_a_submodule_can_be_the_workspace(sh, submodule):
    sh("git commit -qm b --allow-empty && ! git config a.b c", cwd=submodule).check()

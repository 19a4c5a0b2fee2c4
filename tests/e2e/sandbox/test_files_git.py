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


def writable(sh, paths):
    return sh(f"for path in {paths}; do (echo >>$path) && echo $path; done").stdout.split()


@pytest.mark.parametrize("grant, stays", [("main/.git", True), ("main", True), ("other", False)])
def test_read_beats_the_automatic_grant(sh, host, main, grant, stays):
    result = sh("git status && git commit -qm b --allow-empty", "--read", str(host.scratch / grant))
    assert "On branch topic" in result.stdout and (result.status != 0) == stays


@pytest.mark.parametrize("damage", ["rm .git/HEAD", "echo >.git/HEAD", "mv .git/refs .git/old"])
def test_a_repository_at_the_top_of_the_workspace_is_reported(sh, outside, host, damage):
    outside("git init -q")
    assert sh("git commit -qm a --allow-empty; git checkout -q --detach").check().stderr == ""
    result = sh(f"cp -r .git/HEAD .git/objects .git/refs .; {damage}").check()
    assert f"{host.workspace}/HEAD appeared" in result.stderr
    assert "no longer a valid git folder" in result.stderr
    assert "safe.bareRepository=explicit" in result.stderr


def test_a_bare_repository_is_protected(sh, outside):
    outside("git init -q --bare")
    assert writable(sh, "description config hooks/update") == ["description"]


@pytest.mark.parametrize("mode, folder", [
    (300, ".git/modules"), (600, ".git/modules/deps"), (300, ".git/worktrees"), (600, ".git"),
    (600, "deps")])
def test_a_closed_folder_stops_the_launch(sh, outside, host, submodule, mode, folder):
    outside(f"git commit -qm a; git worktree add -q {host.scratch}/other")
    sh(f"chmod {mode} {folder}").check()
    result = sh("echo ran")
    assert (result.status, result.stdout) == (125, "")
    assert f"{host.workspace}/{folder}: Permission denied" in result.stderr


def test_submodules_are_found_without_gitmodules(sh, submodule):
    sh(": >.gitmodules; touch .git/modules/deps/config").check()
    assert writable(sh, "deps/lib/.git .git/modules/deps/lib/config deps/lib/a") == ["deps/lib/a"]


def test_what_the_configuration_names_is_protected(sh, outside):
    outside("""git init -q; mkdir -p mine ours scripts .git/hooks
        touch scripts/a scripts/b scripts/c second; git config include.path ../first
        git config -f first includeIf.onbranch:other.path second
        git config -f second core.hooksPath ours; git config --global core.hooksPath mine
        ln -s ../../scripts/a .git/hooks/pre-push; ln -s ../scripts/b ours/pre-push""")
    assert writable(sh, "first second mine/hook ours/hook scripts/*") == ["scripts/c"]


def test_repeated_submodules_are_visited_once(sh, host):
    for depth in range(9):
        host.put("a/" * depth + ".git/config", "")
        host.put("a/" * depth + ".gitmodules", '[submodule "a"]\n' + "path = a\n" * 16)
    assert writable(sh, "a/" * 8 + ".git/config") == []


def test_too_many_submodules_stop_the_launch(sh, host):
    host.put(".gitmodules", '[submodule "a"]\n' + "path = a\n" * 9000)
    result = sh("echo ran")
    assert result.status == 125 and "too many submodules" in result.stderr

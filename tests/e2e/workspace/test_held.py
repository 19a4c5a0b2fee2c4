"""`workspace: write`: private copies of the protected paths, and the sweep at the end."""

import os
import signal

import pytest

from lab.fwctl import INIT
from lab.waiting import wait_until

HELD = "held, since programs outside would obey"


@pytest.fixture
def project(outside):
    outside("""git init -qb main; mkdir -p .vscode .claude sub build/dep; echo build/ >.gitignore
        for file in .vscode/tasks.json .claude/settings.json .envrc sub/.envrc build/dep/.envrc a
        do echo mine >$file; done; git add -A; git commit -qm first""").check()


def held(result):
    """The files that the `end` record lists, by their paths in the workspace."""
    [end] = result.log.records(event="end")
    [start] = result.log.records(event="start")
    return {os.path.relpath(entry["path"], start["workspace"]): entry["change"]
            for entry in end.get("held", [])}


def kept_folders(host):
    return list((host.home / ".local/state/fwctl/changes").iterdir())


def test_a_run_that_changes_nothing_protected_says_nothing_and_keeps_nothing(sh, host, project):
    assert sh("echo new >a; git commit -qam second; git status").check().stderr == ""
    assert kept_folders(host) == []


@pytest.mark.parametrize("path", [".vscode/tasks.json", ".envrc", "sub/.envrc"])
def test_the_real_file_is_untouched_even_while_the_sandbox_lives(fwctl, host, project, path):
    sandbox = fwctl.sandbox()
    assert sandbox.run("sh", "-c", f"echo theirs >>{path}; cat {path}").stdout == "mine\ntheirs\n"
    assert (host.workspace / path).read_text() == "mine\n"
    result = sandbox.stop()
    assert f"{HELD} it: {path}" in result.stderr and held(result) == {path: "modified"}
    assert (host.workspace / path).read_text() == "mine\n"


def test_new_protected_paths_are_moved_and_can_be_applied(fwctl, sh, host, project):
    new = [".zed/tasks.json", ".github/hooks/a.json", "sub/.claude/settings.json", "build/.envrc"]
    ordinary = [".github/workflows/ci.yml", "node_modules/pad/.vscode/settings.json"]
    result = sh(f"for file in {' '.join(new + ordinary)}; do mkdir -p $(dirname $file);"
                " echo theirs >$file; done").check()
    assert [path for path in new + ordinary if (host.workspace / path).exists()] == ordinary
    assert not (host.workspace / ".zed").exists()
    assert sorted(result.log.records(event="end")[0]["appeared"]) == sorted(
        f"{host.workspace}/{path}" for path in new)
    assert "still wait" in sh("test ! -e .zed").check().stderr
    fwctl("apply", "--", *new).check()
    assert all((host.workspace / path).read_text() == "theirs\n" for path in new)
    assert (host.workspace / ".zed").stat().st_mode & 0o777 == 0o755


def test_a_link_of_an_earlier_run_leads_to_nothing_planted(sh, host, project):
    sh("ln -s .git/p linked").check()
    sh("mkdir .git/p; touch .git/p/.envrc .git/p/plain").check()
    assert [path.name for path in (host.workspace / "linked").iterdir()] == ["plain"]


def test_a_folder_that_becomes_a_bare_repository_keeps_its_links(sh, outside):
    outside("mkdir -p b/d; ln -s x b/one; ln -s x b/d/two").check()
    assert sh("git init -q --bare b").check().stderr == ""
    assert outside("readlink b/one b/d/two").stdout == "x\nx\n"


def test_a_deep_folder_does_not_stop_the_search_for_hard_links(sh, outside, host, project):
    outside("ln .envrc other; mkdir -p $(printf 'd/%.0s' $(seq 1100))").check()
    sh("echo theirs >other").check()
    assert "theirs" not in (host.workspace / ".envrc").read_text()
    outside("rm -r d").check()


def test_an_ignored_folder_can_be_removed_but_not_planted_in(sh, host, project):
    result = sh("echo theirs >build/dep/.envrc").check()
    assert held(result) == {"build/dep/.envrc": "modified"}
    assert (host.workspace / "build/dep/.envrc").read_text() == "mine\n"
    assert held(sh("rm -r build").check()) == {}
    assert not (host.workspace / "build").exists()


def test_a_folder_with_a_protected_file_can_be_renamed(sh, host, project):
    result = sh("git mv sub moved; git mv a moved/a").check()
    assert result.stderr == "" and (host.workspace / "moved/.envrc").read_text() == "mine\n"


def test_what_is_made_in_a_renamed_folders_place_is_held(fwctl, sh, host, project):
    result = sh("mv sub moved; mkdir sub; echo theirs >sub/.envrc").check()
    assert held(result) == {"sub/.envrc": "added"} and not (host.workspace / "sub/.envrc").exists()


@pytest.mark.parametrize("script, path", [
    ("sed -i s/mine/x/ .envrc", ".envrc"), ("git rm -q .envrc", ".envrc"),
    ("rm -r .vscode", ".vscode"), ("echo >sub/b; rm -r su* || true", "sub/.envrc"),
    ("git switch -q other", ".envrc"), ("git merge -q other", ".envrc"),
    ("git switch -q other; git commit -qam second; git switch -q main", ".envrc")])
def test_a_file_that_cannot_be_replaced_is_named(sh, outside, host, project, script, path):
    outside("git switch -qc other; echo new >.envrc; git commit -qam b; git switch -q main").check()
    assert f"{host.workspace}/{path} is protected, so it cannot be removed" in sh(script).stderr


@pytest.mark.parametrize("script, told", [
    ("git clean -fd", ".mcp.json"), ("git stash -u; git stash pop", ".mcp.json"),
    ("echo >.envrc; git reset --hard", ".envrc"), ("git clean -fd || true", ".zed")])
def test_what_git_cannot_tidy_away_is_named(sh, outside, project, script, told):
    outside("mkdir .zed; echo mine | tee .zed/tasks.json .mcp.json").check()
    assert any(told in line and "cannot be removed" in line
               for line in sh(script).stderr.splitlines())


@pytest.mark.parametrize("script, is_warned", [
    ("git switch -q other", True), ("echo x >.vscode/tasks.json; git commit -qam c", True),
    ("echo x >.vscode/tasks.json", False), ("git config a.b c; git switch -qc topic", False)])
def test_held_files_that_git_would_revert_are_named(sh, outside, project, script, is_warned):
    outside("git switch -qc other; echo new >.vscode/tasks.json; git commit -qam b;"
            " git switch -q main").check()
    said = sh(script).check().stderr
    assert ("`git commit -a`" in said) == is_warned and "`fwctl apply -- PATH`" in said


def test_a_failure_that_has_no_such_cause_is_not_blamed_on_one(sh, outside, project):
    outside("git switch -qc other; echo new >.envrc; git commit -qam b; git switch -q main").check()
    assert sh("git switch -qc topic; echo >a; git commit -qam c; cat .vscode/none").stderr.count(
        "fwctl:") == 0


def test_tracking_and_remotes_are_carried_back_and_the_rest_is_held(fwctl, sh, outside, project):
    result = sh("""git remote add origin https://forge.example/a.git; git config alias.a '!b'
        git config branch.main.remote origin; git config branch.main.merge refs/heads/main
        git branch -m main trunk; git config alias.a""").check()
    assert result.stdout == "!b\n" and held(result) == {".git/config": "modified"}
    settings = outside("git config --local --list").stdout
    assert "branch.trunk.remote=origin" in settings and "remote.origin.url=https" in settings
    assert "alias" not in settings
    fwctl("apply", "--", ".git/config").check()
    assert outside("git config --local --list").stdout.count("\n") == settings.count("\n") + 1


@pytest.mark.parametrize("place", [".", "new", "--bare new"])
def test_a_new_repository_keeps_a_configuration_that_is_harmless(sh, outside, place):
    git = f"git -C {place.split()[-1]}"
    url = "git@forge.example:a/b"
    assert sh(f"git init -qb main {place}; {git} remote add origin {url}").check().stderr == ""
    assert outside(f"{git} remote get-url origin").stdout == url + "\n"


@pytest.mark.parametrize("more", ["true", "git config --worktree core.fsmonitor theirs"])
def test_a_sparse_checkout_is_still_one_outside(sh, outside, project, more):
    result = sh(f"git sparse-checkout set sub; {more}").check()
    assert (".git/config.worktree" in held(result)) == (more != "true")
    assert outside("git sparse-checkout list; git config core.fsmonitor").stdout == "sub\n"


def test_a_hook_manager_works_inside_and_its_setting_is_held(sh, outside, project):
    result = sh("""mkdir -p .husky/_; printf '#!/bin/sh\\necho hooked' >.husky/_/pre-commit
        chmod +x .husky/_/pre-commit; git config core.hooksPath .husky/_
        git commit -qm a --allow-empty""").check()
    assert "hooked" in result.stderr and ".git/config" in held(result)
    assert outside("git config core.hooksPath || git commit -qm b --allow-empty").stderr == ""


@pytest.mark.parametrize("before", ["", "mkdir .claude/worktrees", "rm -r .claude"])
def test_an_agents_worktree_is_whole_afterwards(sh, outside, project, before):
    outside(before + "\ngit commit -qa --allow-empty -m second").check()
    result = sh("git worktree add -q .claude/worktrees/w; echo new >.claude/worktrees/w/a").check()
    assert result.stderr == ""
    assert outside("git -C .claude/worktrees/w status -s").stdout == " M a\n"


@pytest.mark.parametrize("path", [".envrc", ".vscode", ".vscode/tasks.json", ".git/hooks",
                                  ".git/config", ".mcp.json"])
def test_write_lifts_a_protection_and_no_other(sh, host, project, path):
    file = {".vscode": ".vscode/tasks.json", ".git/hooks": ".git/hooks/update"}.get(path, path)
    result = sh(f"echo '[a]b' >>{file}; echo theirs >sub/.envrc", "--write", path).check()
    assert f"{host.workspace}/{path} is not protected" in result.stderr
    assert "not granting" not in result.stderr
    assert "[a]b" in (host.workspace / file).read_text() and list(held(result)) == ["sub/.envrc"]


@pytest.mark.parametrize("grant", [".", ".git", "sub"])
def test_a_write_of_an_ordinary_folder_lifts_nothing(sh, project, grant):
    result = sh("echo theirs >sub/.envrc; git config a.b c", "--write", grant).check()
    assert list(held(result)) == [".git/config", "sub/.envrc"]


def test_in_a_granted_cache_only_the_top_and_repositories_count(sh, host):
    cache = host.put(host.home / "cache/empty", "").parent
    sh(f"""cd {cache}; mkdir -p .vscode mod/.vscode; touch .vscode/a mod/.vscode/a
        git init -q mod; git -C mod config core.fsmonitor x""", "--write", cache).check()
    assert (cache / "mod/.vscode/a").exists() and not (cache / ".vscode").exists()
    assert "fsmonitor" not in (cache / "mod/.git/config").read_text()


def test_the_search_is_cached_and_still_finds_what_is_new(sh, outside, host):
    outside("mkdir -p $(seq -f d%g/e 40)").check()
    scans = host.home / ".local/state/fwctl/scans"
    wait_until(lambda: sh("true").check() and scans.exists(), "the cache")
    outside("echo mine >d7/e/.envrc").check()
    result = sh("echo theirs | tee d7/e/.envrc d9/e/.envrc").check()
    assert held(result) == {"d7/e/.envrc": "modified", "d9/e/.envrc": "added"}


def test_what_cannot_be_held_is_renamed(fwctl, sh, host):
    state = host.scratch / "state"
    host.shell('mkdir "$1"; mount -t tmpfs -o size=1m,uid=$(id -u tester) none "$1"', state)
    result = sh("head -c 2M /dev/urandom >.envrc; echo small >.mcp.json",
                env={"XDG_STATE_HOME": str(state)}).check()
    assert "No space left" in result.stderr and list(held(result)) == [".mcp.json"]
    assert [path.name.split("-")[0] for path in host.workspace.iterdir()] == [".envrc.held"]


@pytest.mark.parametrize("janitor_too", [False, True])
def test_a_killed_sandbox_is_swept(fwctl, sh, host, project, janitor_too):
    sandbox = fwctl.sandbox()
    sandbox.run("sh", "-ec", """echo theirs | tee .mcp.json .envrc
        git remote add origin https://forge.example/a.git""").check()
    init = sandbox.process.descendant(INIT)
    janitor = sandbox.process.descendant("fwctl-janitor")
    supervisor = janitor.parent()
    supervisor.send_signal(signal.SIGSTOP)
    if janitor_too:
        janitor.kill()
    supervisor.kill()
    wait_until(lambda: not init.is_running() or init.status() == "zombie", "the sandbox to end")
    if not janitor_too:
        wait_until(lambda: not (host.workspace / ".mcp.json").exists(), "the janitor")
    assert "still wait" in sh("test ! -e .mcp.json; git remote get-url origin").check().stderr
    assert fwctl("diff").check().stdout.count("+theirs") == 2

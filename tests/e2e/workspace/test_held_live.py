"""What the user does outside while a sandbox lives: gaps, fresh copies, and later worktrees."""

import pytest

from lab.waiting import wait_until


@pytest.fixture(autouse=True)
def project(outside):
    outside("""git init -qb main; mkdir .vscode; echo mine | tee .vscode/a .envrc Makefile
        git add -A; git commit -qm first; echo secret >.env""").check()


def start(fwctl, *flags):
    return fwctl.sandbox(*flags, policy={"filesystem": {"hide": [".env"], "protect": ["Makefile"]}})


@pytest.mark.parametrize("path, protection, inside", [
    (".envrc", "held", "newer\n"), (".env", "hide", ""), ("Makefile", "protect", "newer\n")])
def test_a_replaced_file_is_covered_again(fwctl, outside, host, path, protection, inside):
    sandbox = start(fwctl)
    outside(f"echo newer >draft; mv draft {path}").check()
    sandbox.log.wait_for(event="gap", path=str(host.workspace / path), protection=protection,
                         covered=True)
    assert sandbox.run("sh", "-c", f"cat {path}; echo theirs >{path}").stdout == inside
    result = sandbox.stop()
    assert (host.workspace / path).read_text() == "newer\n"
    assert f"{path} was replaced from outside" in result.stderr
    assert result.log.records(event="end")[0]["gaps"] == 1


def test_both_sides_settings_survive_git_config_outside(fwctl, outside):
    sandbox = start(fwctl)
    sandbox.run("git", "remote", "add", "origin", "https://forge.example/a.git").check()
    outside("git config alias.mine status").check()
    sandbox.log.wait_for(event="gap", covered=True)
    assert sandbox.run("git", "config", "alias.mine").stdout == "status\n"
    sandbox.run("git", "config", "core.fsmonitor", "theirs").check()
    sandbox.stop()
    settings = outside("git config --local --list").stdout
    assert "alias.mine" in settings and "remote.origin" in settings and "theirs" not in settings


@pytest.mark.parametrize("in_gap, later", [
    ("echo '[core]fsmonitor=theirs' >>.git/config", "true"),
    ("git config core.fsmonitor theirs", "true"),
    ("ln .git/config other", "echo '[core]fsmonitor=theirs' >>other")])
def test_a_setting_that_slips_through_a_gap_is_held(fwctl, outside, in_gap, later):
    sandbox = start(fwctl)
    sandbox.run("git", "config", "alias.theirs", "status").check()
    with sandbox.gap_held_open():
        outside("git config branch.main.rebase true").check()
        slipped = sandbox.run("sh", "-c", in_gap)
    sandbox.log.wait_for(event="gap", covered=True)
    if slipped.status == 0:
        sandbox.run("sh", "-c", later).check()
        assert "theirs" in outside("git config --local --list").stdout
    said = sandbox.stop().stderr
    assert slipped.status != 0 or "that you made meanwhile are held too" in said
    settings = outside("git config --local --list").stdout
    assert "branch.main.rebase" in settings and "theirs" not in settings
    assert (slipped.status == 0) == ("fsmonitor = theirs" in fwctl("diff").stdout)


def test_a_gap_at_the_very_end_is_recorded(fwctl, outside):
    sandbox = start(fwctl)
    init = sandbox.process.descendant("fwctl-init")
    with sandbox.gap_held_open():
        outside("echo newer >draft; mv draft .env").check()
        init.kill()
        wait_until(lambda: init.status() == "zombie", "the sandbox to end")
    assert sandbox.stop().log.records(event="gap", protection="hide")


def test_a_file_that_was_removed_outside_is_new_if_the_workload_makes_it(fwctl, outside, host):
    sandbox = start(fwctl)
    outside("rm .envrc").check()
    sandbox.log.wait_for(event="gap", covered=False)
    sandbox.run("sh", "-c", "echo theirs >.envrc").check()
    assert ".envrc" in sandbox.stop().stderr and not (host.workspace / ".envrc").exists()


def test_a_folder_that_goes_and_returns_outside_stays_the_users(fwctl, outside):
    sandbox = start(fwctl)
    outside("git rm -qr .vscode").check()
    sandbox.log.wait_for(event="gap", covered=False)
    outside("git reset -q --hard").check()
    assert "held" not in sandbox.stop().stderr
    assert outside("git status -s -uno").stdout == ""


def test_a_copy_that_the_workload_left_alone_follows_the_real_files(fwctl, outside):
    sandbox = start(fwctl)
    outside("echo newer >.envrc; echo b >.vscode/b; rm .vscode/a").check()
    wait_until(lambda: sandbox.run("sh", "-c", "cat .envrc .vscode/*").stdout == "newer\nb\n",
               "the copies to follow")
    assert sandbox.stop().stderr == ""


@pytest.mark.parametrize("is_later", [False, True])
@pytest.mark.parametrize("place", ["home", "scratch"])
def test_prune_inside_harms_no_worktree(fwctl, outside, host, is_later, place):
    other = getattr(host, place) / "other"
    sandbox = start(fwctl) if is_later else None
    outside(f"git worktree add -q {other}").check()
    sandbox = sandbox or start(fwctl)
    listed = outside("git worktree list").stdout
    wait_until(lambda: sandbox.run("git", "worktree", "list").stdout == listed, "the worktree")
    assert sandbox.run("sh", "-c", f"git worktree prune -v; ls {other}").check()[1:] == ("", "")
    sandbox.stop()
    outside(f"git -C {other} commit -qm second --allow-empty").check()

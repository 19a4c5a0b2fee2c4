"""apply, undo and discard: what reaches the real files, and what goes on waiting."""

import os
import re
import shlex
import time

import pytest

from lab.applying import snapshot
from lab.plan import ROOT, TESTER

START = r"""
mkdir -p folder/inner gone/deep locked to-file to-link
for name in edited removed moved mode to-folder folder/inner/a gone/deep/b locked/c to-file/d \
    to-link/e read-only; do echo "$name" >"$name"; done
ln -s edited link; ln -s edited link-to-file; ln -s folder link-to-folder
chmod 444 read-only; chmod 555 locked
"""

CHANGES = {
    "content": r"echo more >>edited; printf '\0\1\377' >binary; : >empty; rm removed",
    "large": "yes | head -c 5000000 >large",
    "modes": "chmod 700 mode folder; echo x >closed; chmod 0 closed",
    "links": "ln -sfn /etc/passwd link; ln -s nowhere dangling",
    "renames": "mv moved folder/moved; mv folder renamed; rm -r gone; mkdir -p new/empty",
    "types": """rm -r to-file to-link to-folder link-to-file link-to-folder; echo x >to-file
                ln -s folder to-link; mkdir to-folder link-to-folder; echo x >to-folder/f
                echo x >link-to-file; echo x >link-to-folder/inner""",
    "read-only": """chmod u+w locked read-only; echo x >locked/c; echo x >locked/new
                    echo x >read-only; mkdir sealed; echo x >sealed/f
                    chmod a-w locked read-only sealed""",
    "names": r"""for name in -n 'a b' "it's" '*' "$(printf 'a\nb\033[2J')" "$(printf '\377')" \
                     "$(printf %0255d 0)"; do echo x >"./$name"; done""",
}


def advised(result):
    """The commands that apply names for what still waits."""
    return re.findall(r"to apply [\w ]+: (fwctl apply .*)", result.stderr)


@pytest.fixture
def files(host):
    return lambda: snapshot(host.workspace, skip=[".git"])


@pytest.mark.parametrize("kind", CHANGES)
def test_apply_gives_what_no_sandbox_would_and_undo_takes_it_back(
        fwctl, host, outside, review, files, kind):
    outside(START).check()
    outside(START + CHANGES[kind], cwd=host.put(host.scratch / "plain/x", "").parent).check()
    (host.scratch / "plain/x").unlink()
    old, new = files(), snapshot(host.scratch / "plain")
    review(CHANGES[kind]).check()
    assert files() == old
    for _ in range(2):
        fwctl("apply").check()
        assert files() == new
        assert "nothing waits" in fwctl("apply").check().stderr
        fwctl("undo").check()
        assert files() == old
    nothing = fwctl("undo")
    assert nothing.status == 1 and "nothing to undo" in nothing.stderr


def test_an_applied_file_is_new_to_make(fwctl, host, review):
    review("touch -d 2001-01-01 source").check()
    fwctl("apply").check()
    assert time.gmtime((host.workspace / "source").stat().st_mtime).tm_year > 2001


def test_an_applied_change_no_longer_waits_once_the_user_edits_it(fwctl, host, review):
    host.put("a", "old")
    review("echo agent >a", "--name", "one").check()
    fwctl("apply").check()
    host.put("a", "user")
    assert "nothing waits" in fwctl("apply", "one").check().stderr
    assert (host.workspace / "a").read_text() == "user"


def test_undo_goes_back_through_the_applies_of_a_resumed_sandbox(fwctl, host, review, sh, files):
    host.put("a", "0\n")
    states = [files()]
    review("echo 1 >>a; echo 1 >b", "--name", "one").check()
    fwctl("apply").check()
    states.append(files())
    sh("echo 2 >>a; rm b", "--resume", "one").check()
    fwctl("apply").check()
    assert files() == {"a": ("-rw-r--r--", b"0\n1\n2\n")}
    for state in reversed(states):
        fwctl("undo").check()
        assert files() == state
    fwctl("apply").check()
    assert files() == {"a": ("-rw-r--r--", b"0\n1\n2\n")}


CONFLICTS = {
    "both edit": ("echo agent >a; echo agent >d/b", "echo user >a; echo user >d/b", ["a", "d/b"]),
    "both add": ("echo agent >new", "echo user >new", ["new"]),
    "removed inside": ("rm a", "echo user >a", ["a"]),
    "removed outside": ("echo agent >d/b", "rm -r d", ["d/b"]),
    "a folder gives way": ("rm -r d; echo agent >d", "mkdir d/e; echo user >d/e/f", ["d/e/f"]),
    "a parent is a file": ("echo agent >d/new", "rm -r d; echo user >d", ["d"]),
    "a parent is a link": ("echo agent >d/new", "rm -r d; ln -s ../scratch d", ["d"]),
}


@pytest.mark.parametrize("case", CONFLICTS)
def test_a_conflict_writes_nothing_until_forced(fwctl, host, outside, review, files, case):
    inside, meanwhile, names = CONFLICTS[case]
    outside("mkdir d; echo old >a; echo old >d/b").check()
    review(f"echo agent >other; {inside}").check()
    outside(meanwhile).check()
    users = files()
    for _ in range(2):
        refused = fwctl("apply")
        assert refused.status == 1 and files() == users
        for name in names:
            assert f"conflict: {host.workspace / name} " in refused.stderr
        fwctl("apply", "--force").check()
        contents = [content for _, content in files().values()]
        assert b"user\n" not in contents and contents.count(b"agent\n") == inside.count("agent") + 1
        assert not (host.scratch / "new").exists()
        fwctl("undo").check()
        assert files() == users


def test_undo_keeps_a_copy_of_a_later_edit_that_it_is_forced_over(fwctl, host, review):
    file = host.put("a", "old")
    review("echo agent >a; echo agent >b").check()
    fwctl("apply").check()
    host.put("a", "user")
    refused = fwctl("undo")
    assert refused.status == 1 and f"conflict: {file} " in refused.stderr
    assert (host.workspace / "b").exists()
    copies = re.search(r"overwritten are in (.*)", fwctl("undo", "--force").check().stderr)[1]
    assert file.read_text() == "old"
    fwctl("discard").check()
    assert host.path(copies + str(file)).read_text() == "user"


def test_a_removed_folder_stays_for_what_it_still_holds(fwctl, outside, review, files):
    outside("mkdir a b; touch a/old b/old b/.envrc").check()
    review("rm -r a b", "--name", "one").check()
    outside("touch a/users").check()
    result = fwctl("apply").check()
    assert sorted(files()) == ["a", "a/users", "b", "b/.envrc"]
    assert [command.split()[3:] for command in advised(result)] == [["--", "b/.envrc"]]
    fwctl("apply", "--", "b", "b/.envrc").check()
    assert sorted(files()) == ["a", "a/users"]
    assert "nothing waits" in fwctl("apply", "one").check().stderr


def test_a_named_path_comes_with_its_folders_and_alone(fwctl, review, files):
    review("mkdir -p a/b; touch a/b/c a/b/d e").check()
    result = fwctl("apply", "--", "a/b/c").check()
    assert sorted(files()) == ["a", "a/b", "a/b/c"]
    assert "2 changed files still wait" in result.stderr


@pytest.mark.parametrize("mode", ["write", "review"])
def test_a_protected_file_waits_until_the_advised_command_is_run(
        fwctl, program, host, sh, files, mode):
    folders = ["plain", "it's $(here)", "new\nline\x1b"]
    sh("".join(f"mkdir {name}; echo x >{name}/.envrc\n" for name in map(shlex.quote, folders)),
       "--workspace", mode).check()
    fwctl("apply", "--", ".").check()
    before = files()
    result = fwctl("apply").check()
    assert "nothing was applied" in result.stderr and "3 protected files" in result.stderr
    assert files() == before and not any(name.endswith(".envrc") for name in before)
    [command] = advised(result)
    host.run("bash", "-c", command.replace("fwctl", str(program), 1), user=TESTER,
             cwd=host.workspace).check()
    assert all((host.workspace / name / ".envrc").read_text() == "x\n" for name in folders)
    fwctl("undo").check()
    assert files() == before


def test_ignored_files_wait_until_their_folder_is_named(fwctl, outside, review, files):
    outside("git init -q; echo build >.gitignore; git add .; git commit -qm one").check()
    review("mkdir build; touch build/a build/b source").check()
    [command] = advised(fwctl("apply").check())
    assert sorted(files()) == [".gitignore", "source"] and command.endswith(" -- build")
    fwctl(*command.split()[1:]).check()
    assert "build/b" in files()


def test_harmless_settings_are_carried_and_the_rest_waits(fwctl, outside, review):
    def settings():
        return outside("git config --local --list").check().stdout

    outside("git init -q; git commit -q --allow-empty -m one").check()
    review("git remote add up https://forge.example/a; git config core.pager planted").check()
    outside("git config user.name meanwhile").check()
    before = settings()
    for _ in range(2):
        [command] = advised(fwctl("apply").check())
        carried = settings()
        assert "remote.up.url" in carried and "meanwhile" in carried and "planted" not in carried
        fwctl(*command.split()[1:]).check()
        assert set(settings().split()) == {*carried.split(), "core.pager=planted"}
        fwctl("undo").check()
        fwctl("undo").check()
        assert settings() == before


def test_undo_takes_back_commits_and_the_index(fwctl, outside, review):
    def state():
        return outside("git for-each-ref; git log --format=%s; git status -sb").check().stdout

    outside("git init -q; touch a; git add a; git commit -qm one").check()
    before = state()
    review("git switch -qc topic; echo x >a; git commit -qam two; touch b; git add b").check()
    fwctl("apply").check()
    applied = state()
    assert "two\none\n## topic\nA  b\n" in applied
    fwctl("undo").check()
    assert state() == before
    fwctl("apply").check()
    assert state() == applied


@pytest.mark.parametrize("start", ["", "git init -q"], ids=["plain", "repository"])
def test_files_are_applied_where_git_is_not_installed(fwctl, host, outside, review, files, start):
    outside(f"echo old >a; {start}").check()
    host.shell("mount --bind /dev/null /usr/bin/git")
    review("echo new >a").check()
    assert "\n-old\n+new\n" in fwctl("diff").check().stdout
    for command, content in ("apply", b"new\n"), ("undo", b"old\n"), ("discard", b"old\n"):
        fwctl(command).check()
        assert files()["a"][1] == content


def test_the_copy_gives_no_special_bit_file_or_hard_link(fwctl, host, review, files):
    review("touch id; chmod 6755 id; mkdir -m 3777 shared; mkfifo pipe; ln id twin").check()
    assert "left out" in fwctl("apply").check().stderr
    assert files() == {"id": ("-rwxr-xr-x", b""), "twin": ("-rwxr-xr-x", b""),
                       "shared": ("drwxrwxrwx", None)}
    assert (host.workspace / "id").stat().st_nlink == 1


def test_folders_too_deep_to_carry_hold_up_nothing_and_are_not_removed(fwctl, host, review):
    old = host.workspace / ("o/" * 280 + "file")
    host.run("install", "-D", "/dev/null", old, user=TESTER).check()
    review(f"touch a; mkdir -p {'n/' * 1500}").check()
    assert "left out" in fwctl("apply").check().stderr
    assert (host.workspace / "a").exists() and old.exists()
    fwctl("undo").check()
    fwctl("discard").check()
    assert os.listdir(host.workspace) == ["o"]


def test_a_link_in_the_copy_is_not_followed(fwctl, host, outside, review, files):
    victim = host.put(host.scratch / "victim/file", "mine")
    outside("mkdir d; echo old >d/file").check()
    review(f"rm -r d; ln -s {victim.parent} d").check()
    for command in "apply", "undo":
        fwctl(command).check()
        assert snapshot(victim.parent) == {"file": ("-rw-r--r--", b"mine")}
    assert files()["d/file"][1] == b"old\n"


def test_a_replaced_file_keeps_its_owner(fwctl, host, review):
    os.chown(file := host.put("a", "old", 0o666), TESTER.uid, 4242)
    root = {"user": ROOT, "env": {"XDG_STATE_HOME": "/run/root-state"}}
    host.workspace.chmod(0o777)
    review("echo new >a", **root).check()
    for command, content in ("apply", "new\n"), ("undo", "old"):
        fwctl(command, **root).check()
        assert (file.read_text(), file.stat().st_uid, file.stat().st_gid) == (
            content, TESTER.uid, 4242)


def test_a_mount_point_is_refused_by_name(fwctl, host, review):
    file = host.put("a", "old")
    review("echo new >a; touch b").check()
    host.shell('mount --bind "$1" "$1"', file)
    refused = fwctl("apply", "--force")
    assert refused.status == 1 and f"{file} is a mount point" in refused.stderr
    assert not (host.workspace / "b").exists()


@pytest.mark.parametrize("command", ["apply", "undo", "discard"])
def test_a_live_sandbox_is_refused(fwctl, files, command):
    fwctl.sandbox("--workspace", "review", "--name", "one").run("touch", "a").check()
    refused = fwctl(command, "one")
    assert refused.status == 1 and "still running" in refused.stderr and files() == {}


def test_discard_says_what_is_lost(fwctl, host, review, files):
    run = review("touch a b", "--name", "one").check()
    fwctl("apply", "--", "a").check()
    said = fwctl("discard").check().stderr
    assert f"{host.workspace}/b" in said and "can no longer be undone" in said
    assert "nothing waits" in fwctl("apply", run.log.records()[0]["sandbox"]).check().stderr
    assert list(files()) == ["a"]


def test_discard_does_not_guess(fwctl, review, files):
    review("touch a", "--name", "one").check()
    review("touch b", "--name", "two").check()
    refused = fwctl("discard")
    assert refused.status == 1 and "one" in refused.stderr and "two" in refused.stderr
    fwctl("discard", "two").check()
    fwctl("apply").check()
    assert list(files()) == ["a"]


@pytest.mark.parametrize("damage", ["echo x >base", "echo x >about", "rm -r tree",
                                    "mkdir transaction; echo x >transaction/staged"])
def test_discard_removes_a_damaged_copy(fwctl, host, outside, review, files, damage):
    review("touch a").check()
    [kept] = (host.home / ".local/state/fwctl/changes").iterdir()
    outside(damage, cwd=kept).check()
    assert fwctl("apply", kept.name).status == 1
    fwctl("discard", kept.name).check()
    assert not kept.exists() and files() == {}

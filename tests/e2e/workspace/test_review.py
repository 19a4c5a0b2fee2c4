"""`workspace: review`: the copy that a sandbox gets, and --resume."""

import json
import os

import pytest

LISTING = "find . -path ./.git -prune -o -printf '%p %y %m %l %T@\\n' | sort"


@pytest.fixture
def project(outside):
    """`modules` is large enough to be an overlay, and `cache` is not."""
    outside("""git init -qb main; printf 'modules/\\ncache/\\n*.log\\n' >.gitignore
        mkdir -p src/empty modules cache; echo mine | tee a src/b cache/c x.log modules/m
        (cd modules; touch $(seq 600)); chmod 751 a; ln -s src/b link
        git add -A; git commit -qm first""").check()


def changes(fwctl, *operands):
    listed = json.loads(fwctl("diff", "--json", *operands).check().stdout)["changes"]
    return {change["path"]: change for change in listed}


def test_the_copy_is_the_workspace_as_it_stands(review, outside, host, project):
    script = f"pwd; {LISTING} | grep -v '^. '; git diff-files; git describe --always --dirty"
    result = review(script).check()
    assert result.stdout == outside(script).stdout and result.stderr == ""
    assert list((host.home / ".local/state/fwctl/changes").iterdir()) == []


def test_nothing_reaches_the_real_files(review, outside, project):
    snapshot = "find . -type f -exec cksum {} + | sort; " + LISTING
    before = outside(snapshot).stdout
    result = review("""echo new | tee a modules/m cache/c x.log .git/hooks/update; rm modules/1
        git mv src lib; git commit -qam second; git config a.b c; git gc -q; rm -r cache""").check()
    assert outside(snapshot).stdout == before
    [end] = result.log.records(event="end")
    assert end["waiting"] in result.stderr and f"fwctl diff {end['sandbox']}" in result.stderr
    assert "1 commit" in end["waiting"] and len(end["changes_hash"]) == 64


def test_it_does_not_see_what_changes_outside(fwctl, outside, project):
    sandbox = fwctl.sandbox("--workspace", "review")
    outside("echo newer | tee a new; git add -A; git commit -qm second").check()
    assert sandbox.run("sh", "-c", "cat a new; git status -s; git log --format=%s").stdout == (
        "mine\nfirst\n")


@pytest.mark.parametrize("script, expected", [
    ("rm modules/m", {"modules/m": "deleted"}),
    ("touch modules/m; cp a t; mv t a", {}),
    ("rm modules/m; mkdir modules/m; touch modules/m/a", {"modules/m/a": "added"}),
    ("cp -p a t; echo mind >a; touch -r t a; rm t", {"a": "modified"})])
def test_changes_are_found_by_content(fwctl, review, project, script, expected):
    review(f"touch marker; {script}").check()
    found = {path: change["change"] for path, change in changes(fwctl).items()}
    assert found.pop("marker") and expected.items() <= found.items()
    assert bool(found) == bool(expected)


def test_a_link_is_judged_by_the_real_names_on_its_way_too(fwctl, review, outside, host):
    outside("mkdir .vscode").check()
    state = os.path.relpath(host.home / ".local/state/fwctl", host.workspace)
    review(f"rmdir .vscode; ln -s /usr/lib/x .vscode; ln -s .vscode/../{state} a;"
           "ln -s /usr/bin b; ln -s b/../lib c").check()
    found = changes(fwctl)
    assert [path for path in found if not found[path]["protected"]] == ["b", "c"]


def test_an_overlay_that_cannot_be_removed_is_named(review, project):
    assert "modules is a mount point in the sandbox" in review("rm -r modules").stderr


def test_hidden_and_protected_paths_hold(fwctl, review, host, project):
    host.put(".env", "planted-secret")
    result = review("cat .env modules/m; ! (echo >a); ! mv src lib; touch new",
                    policy={"filesystem": {"hide": [".env", "modules/m"],
                                           "protect": ["a", "src/b"]}}).check()
    assert result.stdout == "" and list(changes(fwctl)) == ["new"]
    assert not any(path.is_file() and b"planted-secret" in path.read_bytes()
                   for path in (host.home / ".local/state").rglob("*"))
    identity = result.log.records(event="end")[0]["sandbox"]
    assert fwctl.run("--resume", identity, "--", "cat", ".env").check().stdout == ""


def test_the_projects_policy_is_writable_and_protected(fwctl, review, host):
    host.put("fwctl.yaml", "filesystem: {write: [$FWCTL_PROJECT]}\n")
    fwctl("trust", "--yes").check()
    review("sed -i 's/^/#/' ../fwctl.yaml; touch ../new", cwd=host.put("sub/a", "").parent).check()
    fwctl("apply").check()
    assert (host.workspace / "new").exists()
    assert (host.workspace / "fwctl.yaml").read_text().startswith("filesystem")


def test_another_write_grant_is_live_and_protected(fwctl, review, host, project):
    other = host.put(host.home / "other/.envrc", "mine\n").parent
    review(f"echo theirs | tee a cache/c cache/.envrc {other}/b {other}/.envrc",
           "--write", other, "--write", "cache", "--write", ".").check()
    assert [path.read_text() for path in (host.workspace / "a", host.workspace / "cache/c",
                                          other / "b", other / ".envrc")] == [
        "mine\n", "theirs\n", "theirs\n", "mine\n"]
    assert not (host.workspace / "cache/.envrc").exists()
    assert fwctl("diff").check().stdout.count("+theirs") >= 2


def test_a_review_can_be_resumed_from_anywhere(fwctl, review, outside, host, project):
    review("echo one >a; echo one >modules/m; git commit -qam second", "--name", "job").check()
    outside("echo outside >src/b").check()
    again = fwctl.run("--resume", "job", "--", "sh", "-c",
                      "cat a modules/m src/b; git log -1 --format=%s; echo two >>a",
                      cwd=host.scratch).check()
    assert again.stdout == "one\none\nmine\nsecond\n"
    assert again.log.records(event="start")[0]["name"] == "job"
    fwctl("apply", "job").check()
    assert outside("cat a src/b").stdout == "one\ntwo\noutside\n"


def test_only_an_ended_review_can_be_resumed(fwctl, sh, review):
    sh("touch .envrc", "--name", "held").check()
    review("touch a", "--name", "done").check()
    fwctl.sandbox("--workspace", "review", "--name", "live")
    for flags, words in [(["held"], "kept no copy"), (["live"], "still running"),
                         (["none"], "none"),
                         (["done", "--workspace", "write"], "cannot be anything else")]:
        result = fwctl.run("--resume", *flags, "--", "echo", "ran")
        assert (result.status, result.stdout) == (125, "") and words in result.stderr


def test_a_copy_that_does_not_fit_stops_the_start_and_is_removed(review, host):
    state = host.scratch / "state"
    host.shell('mkdir "$1"; mount -t tmpfs -o size=1m,uid=$(id -u tester) none "$1"', state)
    host.put("large", b"x" * (2 << 20))
    result = review("echo ran", env={"XDG_STATE_HOME": str(state)})
    assert (result.status, result.stdout) == (125, "") and "No space left" in result.stderr
    assert host.shell('ls "$1"/fwctl/changes', state) == ""


def test_holes_are_neither_filled_nor_hashed(review, outside):
    outside("truncate -s 100G image; echo end >>image").check()
    result = review("tail -c 4 image; truncate -s 1T new; mkfifo pipe; touch a").check()
    assert result.stdout == "end\n" and "and others cannot be applied" in result.stderr


@pytest.mark.parametrize("script, is_kept", [("truncate -s 1T a", True), ("mkfifo a", False)])
def test_what_cannot_be_applied_is_kept_if_it_has_content(fwctl, review, script, is_kept):
    assert "a cannot be applied" in review(script).check().stderr
    assert ("the copy is in" in fwctl("apply").stderr) == is_kept


def test_a_file_that_cannot_be_read_is_named_and_not_taken_for_removed(fwctl, review, host):
    host.shell('install -m 600 /dev/null "$1"/roots', host.workspace)
    assert "the copy lacks" in review("touch a").check().stderr
    assert list(changes(fwctl)) == ["a"]

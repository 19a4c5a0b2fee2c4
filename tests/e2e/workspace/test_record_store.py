"""`status` and `report` show what waits, and `prune` leaves it alone."""

import json
import os
import pathlib
import re
import time

import pytest

from lab.plan import TESTER

SAMPLES = pathlib.Path(__file__).parents[2] / "samples"


@pytest.fixture
def state(host):
    return host.home / ".local/state/fwctl"


@pytest.fixture
def leave(fwctl):
    """leave(script, *flags): a review with its log in the state folder. Gives its id."""
    def run(script, *flags, **options):
        result = fwctl("run", "--workspace", "review", *flags, "--", "sh", "-ec", script, **options)
        result.check()
        return json.loads(fwctl("log", "--json", **options).stdout.splitlines()[0])["sandbox"]
    return run


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def names(folder):
    return {path.name.partition(".")[0] for path in folder.iterdir()}


def age(*paths):
    for path in paths:
        os.utime(path, (time.time() - 31 * 24 * 3600,) * 2)


def test_status_shows_what_waits_and_keeps_its_exit_status(fwctl, leave):
    first, second = leave("touch a", "--name", "one"), leave("touch b c")
    for flags, status, shown in [([], 1, [first, second]), (["--all"], 0, [first, second]),
                                 (["one"], 1, [first]), (["--all", second], 0, [second])]:
        result = fwctl("status", *flags)
        assert result.status == status
        assert re.findall(r"fwctl diff (\w+) +\d changed file", result.stdout) == shown
    assert [(row["waiting"], row["diff_command"]) for row in
            objects(fwctl("status", "--all", "--json"))] == [
        ("1 changed file", f"fwctl diff {first}"), ("2 changed files", f"fwctl diff {second}")]
    live_only = fwctl("status", "--json")
    assert live_only.stdout == "" and f"fwctl diff {first}" in live_only.stderr

    fwctl("apply", first).check()
    fwctl("discard", second).check()
    assert "diff" not in fwctl("status", "--all").check().stdout


def test_status_shows_a_live_review_but_no_other_live_sandbox(fwctl):
    fwctl.sandbox("--name", "plain")
    fwctl.sandbox("--name", "reviewed", "--workspace", "review")
    rows = objects(fwctl("status", "--json").check())
    assert {row["name"]: "waiting" in row for row in rows} == {"plain": False, "reviewed": True}
    assert len(re.findall("fwctl diff", fwctl("status").check().stdout)) == 1


def test_changes_are_listed_without_their_log_and_when_damaged(fwctl, leave, state):
    first, second = leave("touch a"), leave("touch b")
    (state / f"logs/{first}.jsonl").unlink()
    (state / "changes" / second / "about").write_text("damaged")
    waiting = {row["id"]: row["waiting"] for row in objects(fwctl("status", "--all", "--json"))}
    assert waiting[first] == "1 changed file" and "cannot be read" in waiting[second]
    fwctl("prune", "--older-than", "0").check()
    assert names(state / "changes") == {first, second} and names(state / "logs") == {second}


def test_a_long_list_is_cut_without_all(fwctl, leave):
    ids = [leave("touch a") for _ in range(12)]
    result = fwctl("status")
    assert re.findall(r"fwctl diff (\w+)", result.stdout) == ids[2:] and "2 more" in result.stderr
    assert re.findall(r"fwctl diff (\w+)", fwctl("status", "--all").stdout) == ids


@pytest.mark.parametrize("flags", [[], ["--markdown"]])
def test_a_report_shows_what_waits_and_what_was_applied(fwctl, host, review, flags):
    [end] = review("touch a b").check().log.records(event="end")
    fwctl("apply", "--", "a").check()
    page = fwctl("report", *flags).check().stdout
    for words in (f"fwctl diff {end['sandbox']}", end["changes_hash"], "2 changed files",
                  "1 changed file", f"{host.workspace}/a"):
        assert words in page
    fwctl("apply").check()
    assert "fwctl diff" not in fwctl("report", *flags).check().stdout


def test_prune_leaves_what_waits_with_its_log(fwctl, host, leave, state):
    waits, applied = leave("echo 1 >a"), leave("touch b")
    leave("true")
    fwctl("apply", applied).check()
    listed = fwctl("prune", "--older-than", "0", "--dry-run").check().stdout
    assert names(state / "changes") == {waits, applied}
    result = fwctl("prune", "--older-than", "0").check()
    assert result.stdout == listed and "kept 1 sandbox whose changes wait" in result.stderr
    assert names(state / "changes") == names(state / "logs") == {waits}
    fwctl("apply", waits).check()
    assert (host.workspace / "a").read_text() == "1\n"


def test_prune_counts_from_the_last_apply(fwctl, leave, state):
    applied = leave("touch a")
    log, about = state / f"logs/{applied}.jsonl", state / "changes" / applied / "about"
    age(log, about)
    fwctl("apply").check()
    assert fwctl("prune").check().stdout == ""
    age(about)
    fwctl("prune").check()
    assert not log.exists() and not about.parent.exists()


def test_prune_removes_applied_changes_whose_workspace_is_gone(fwctl, host, outside, leave, state):
    outside("git init -q project; cd project; echo 0 >a; git add a; git commit -qm first").check()
    applied = leave("echo 1 >a; touch b", cwd=host.workspace / "project")
    fwctl("apply", applied).check()
    outside("rm -rf project").check()
    fwctl("prune", "--older-than", "0").check()
    assert names(state / "changes") == set()


def test_prune_leaves_every_log_of_a_resumed_review(fwctl, leave, state):
    first = leave("touch a")
    second = leave("touch b", "--resume", first)
    fwctl("prune", "--older-than", "0").check()
    assert names(state / "logs") == {first, second}
    rows = objects(fwctl("status", "--all", "--json"))
    assert ["waiting" in row for row in rows] == [False, True]
    assert f"fwctl diff {second}" in fwctl("status", first).stdout
    fwctl("apply").check()
    fwctl("prune", "--older-than", "0").check()
    assert names(state / "changes") == names(state / "logs") == set()


def test_prune_does_not_trust_a_missing_summary(fwctl, leave, state):
    waits = leave("touch a")
    about = state / "changes" / waits / "about"
    about.write_bytes(re.sub(rb"summary [^\0]*\0", b"", about.read_bytes()))
    assert "kept 1 sandbox" in fwctl("prune", "--older-than", "0").check().stderr
    assert names(state / "changes") == names(state / "logs") == {waits}


def test_prune_removes_only_old_scans(fwctl, host, state):
    old, new = (host.put(state / "scans" / name, "") for name in ("old", "new"))
    age(old)
    fwctl("prune", "--dry-run").check()
    assert old.exists()
    fwctl("prune").check()
    assert new.exists() and not old.exists()


def test_changes_that_fill_the_disk_are_named_and_can_be_discarded(fwctl, host, leave):
    disk = host.scratch / "disk"
    host.shell('mkdir "$1"; mount -t tmpfs -o size=1m,uid=$2,mode=700 tmpfs "$1"', disk, TESTER.uid)
    env = {"XDG_STATE_HOME": disk}
    large = leave("head -c 500000 /dev/zero >large", env=env)
    leave("touch small", env=env)
    with pytest.raises(OSError, match="No space"):
        host.path(disk / "filler").write_bytes(bytes(2 << 20))
    assert f"`fwctl discard {large}`" in fwctl("status", env=env).stderr
    fwctl("discard", large, env=env).check()
    assert "discarded" in fwctl("verify", large, env=env).check().stdout
    assert "is full" not in fwctl("status", env=env).stderr


def test_a_start_warns_of_large_changes(fwctl, leave, state):
    large = leave("touch a")
    about = state / "changes" / large / "about"
    about.write_bytes(re.sub(rb"\0bytes \w+", b"\0bytes %x" % (2 << 30), about.read_bytes()))
    assert f"`fwctl discard {large}` drops them and frees 2 GiB" in fwctl("run", "true").stderr


def test_the_sample_of_kept_changes_still_opens(fwctl, host, state):
    host.shell("mount -t tmpfs -o uid=$1 tmpfs /srv", TESTER.uid)
    project = host.path("/srv/project")
    for name, place in ("changes", state / "changes"), ("project", project):
        for file in (SAMPLES / "changes-v1" / name).rglob("*"):
            if file.is_file():
                relative = file.relative_to(SAMPLES / "changes-v1" / name)
                host.put(f"{place}/{relative}", file.read_bytes())
    assert "3 changed files, 1 protected file" in fwctl("status", "sample").stdout
    assert "-one\n+two\n" in fwctl("diff", "sample").check().stdout
    fwctl("undo", "sample").check()
    assert (project / "applied").read_text() == "old\n"
    fwctl("apply", "sample").check()
    assert {str(file.relative_to(project)): file.read_text()
            for file in project.rglob("*") if file.is_file()} == {
        ".envrc": "export A=1\n", "applied": "new\n", "edited": "two\n", "src/added": "added\n"}


def test_changes_in_a_later_format_are_refused_and_kept(fwctl, host, leave, state):
    later = leave("touch a")
    about = state / "changes" / later / "about"
    about.write_bytes(about.read_bytes().replace(b"fwctl-changes 1\0", b"fwctl-changes 2\0"))
    for command in "diff", "apply":
        refused = fwctl(command, later)
        assert refused.status == 1 and "from a later fwctl" in refused.stderr
    fwctl("prune", "--older-than", "0").check()
    assert about.exists() and not (host.workspace / "a").exists()


def test_the_sample_of_a_log_with_changes_still_verifies(fwctl, host):
    key, log = (host.put(name, (SAMPLES / "audit-log-v1" / name).read_bytes())
                for name in ("changes.pub.pem", "changes.jsonl"))
    output = fwctl("verify", "--key", key, log).check().stdout
    assert re.findall(r"LAPSED|(?<=\n  )(?:applied|undone|discarded)", output) == [
        "LAPSED", "discarded", "applied", "undone", "applied"]

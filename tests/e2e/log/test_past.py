"""Sandboxes that have ended are found by name or id, listed, and pruned."""

import json
import os
import time

import pytest

from test_verify import HOSTILE, STATE, Writer, assert_only_text

DAY = 24 * 60 * 60


@pytest.fixture
def logs(host):
    return host.home / STATE / "logs"


def ids(result):
    """Of the sandboxes whose records `fwctl log --json` printed."""
    return {json.loads(line)["sandbox"] for line in result.check().stdout.splitlines()}


def run(fwctl, *flags, command="true"):
    fwctl("run", *flags, "--", "sh", "-c", command)
    return ids(fwctl("log", "--json")).pop()


def age(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2, follow_symlinks=False)
    return path


def old_log(host, path, sandbox):
    return age(host.put(path, Writer().start(sandbox=sandbox).end().content), 31)


def test_a_sandbox_is_found_by_id_name_or_file(fwctl, host):
    log = host.scratch / "shared.jsonl"
    first = run(fwctl, "--name", "build")
    second = run(fwctl, "--name", "build", "--log", log)
    third = run(fwctl, "--log", log)
    host.put("build", Writer().start().content)
    assert len({first, second, third}) == 3
    for which, found in [(first, {first}), ("build", {second}), (log, {second, third}),
                         ("./build", {"first1"})]:
        assert ids(fwctl("log", "--json", which)) == found


def test_the_only_live_sandbox_comes_before_the_latest(fwctl):
    live = fwctl.sandbox().log.records()[0]["sandbox"]
    fwctl("run", "--", "true").check()
    assert ids(fwctl("log", "--json")) == {live}
    fwctl.sandbox()
    assert "2 sandboxes are live" in fwctl("log").stderr


@pytest.mark.parametrize("arguments, words", [
    (["log"], "has left a log"), (["verify", "absent"], "fwctl status --all"),
    (["status", "--all"], "has left a log"), (["status", "--all", "absent"], "absent"),
    (["log", "/tmp"], "Is a directory"),
])
def test_what_is_not_there_is_said(fwctl, host, logs, arguments, words):
    old_log(host, logs / "copy.jsonl", "other1")
    result = fwctl(*arguments)
    assert (result.status, result.stdout) == (1, "")
    assert words in result.stderr


def test_status_lists_past_sandboxes_when_asked(fwctl, host):
    log = host.scratch / "own.jsonl"
    first = run(fwctl, "--name", "build", command=f"exit 3 #{HOSTILE[:-1]}")
    second = run(fwctl, "--log", log)
    assert fwctl("status").status == 1
    table = fwctl("status", "--all").check().stdout
    assert_only_text(table)
    _, one, two = (row.split() for row in table.splitlines())
    assert one[:2] + one[3:7] == [first, "build", "exit", "3", "0", "sh"] and two[0] == second
    assert second not in fwctl("status", "--all", "build").check().stdout

    live = fwctl.sandbox().log.records()[0]["sandbox"]
    rows = list(map(json.loads, fwctl("status", "--all", "--json").check().stdout.splitlines()))
    assert [row["id"] for row in rows] == [live, first, second]
    assert (rows[1]["exit_code"], rows[1]["live"], rows[2]["log"]) == (3, False, str(log))


def test_prune_removes_old_logs_with_their_rotated_files(fwctl, host, logs):
    old = [old_log(host, logs / f"older1.jsonl{suffix}", "older1") for suffix in (".1", ".3", "")]
    recent = age(old_log(host, logs / "newer1.jsonl", "newer1"), 29)
    assert fwctl("prune", "--dry-run").check().stdout.split() == list(map(str, old))
    assert len(list(logs.iterdir())) == 4
    fwctl("prune").check()
    assert list(logs.iterdir()) == [recent]
    fwctl("prune", "--older-than", "28d").check()
    assert list(logs.iterdir()) == []


def test_prune_leaves_what_is_not_its_own(fwctl, host, logs):
    run(fwctl)
    outside = host.scratch / "outside.jsonl"
    run(fwctl, "--log", outside)
    run(fwctl, "--log", logs / "inside.jsonl")
    beside = host.put(f"{outside}.1", "kept")
    notes = age(host.put(logs / "notes.jsonl", "{}\n"), 31)
    behind = old_log(host, logs / "behind.jsonl", "behind")
    (logs / "linked.jsonl").symlink_to(behind)
    (logs / "broken.jsonl").symlink_to("absent")
    fwctl("prune", "--older-than", "0").check()
    assert set(logs.iterdir()) == {logs / "inside.jsonl", notes, behind}
    assert outside.exists() and beside.exists() and (logs.parent / "keys/seal.pem").exists()


def test_a_link_is_as_old_as_its_sandboxs_end(fwctl, host, logs):
    link = logs / f"{run(fwctl, '--log', host.scratch / 'own.jsonl')}.jsonl"
    age(link, 31)
    fwctl("prune").check()
    assert link.is_symlink()


@pytest.mark.parametrize("runtime", ["same", "other"])
def test_prune_leaves_a_live_sandboxs_log(fwctl, host, logs, runtime):
    env = {"XDG_RUNTIME_DIR": host.put("runtime/file", "").parent} if runtime == "other" else {}
    fwctl.spawn("run", "--", "sh", "-c", "echo ready; sleep 100").wait_for_stdout("ready")
    fwctl.sandbox()
    fwctl("prune", "--older-than", "0", env=env).check()
    assert len(list(logs.iterdir())) == 2


@pytest.mark.parametrize("text", ["", "soon", "-1d"])
def test_a_bad_age_removes_nothing(fwctl, host, logs, text):
    log = old_log(host, logs / "older1.jsonl", "older1")
    assert fwctl("prune", f"--older-than={text}").status == 2
    assert log.exists()

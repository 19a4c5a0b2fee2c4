"""`apply`, `undo` and `discard` leave a sealed record, whatever has become of the log."""

import json
import os
import re
import signal

import pytest

from lab.plan import TESTER
from lab.waiting import wait_until

STATE = ".local/state/fwctl"


def id_of(run):
    return run.log.records()[0]["sandbox"]


def events(run):
    return [record["event"] for record in run.log.records()]


def test_each_command_leaves_a_sealed_record(fwctl, host, review):
    run = review("echo 1 >a; echo 2 >b; echo 3 >.envrc").check()
    fwctl("apply", "--", "a", ".envrc").check()
    fwctl("undo").check()
    fwctl("discard", id_of(run)).check()
    assert events(run)[-8:] == ["end", "seal", "apply", "seal", "undo", "seal", "discard", "seal"]
    end, apply, undo, discard = run.log.records()[-8::2]
    assert apply["changes_hash"] == discard["changes_hash"] == end["changes_hash"]
    assert apply["paths"] == undo["paths"] == [f"{host.workspace}/.envrc", f"{host.workspace}/a"]
    assert (apply["path_count"], apply["protected"]) == (2, [f"{host.workspace}/.envrc"])
    assert "forced" not in apply and "truncated" not in apply
    output = fwctl("verify").check().stdout
    assert re.findall(r"\n  (applied|undone|discarded) ", output) == [
        "applied", "undone", "discarded"]
    assert "wrote to a copy" in output
    fwctl("learn").check()


def test_force_and_moved_refs_are_recorded(fwctl, host, outside, review):
    outside("git init -qb main; echo 0 >a; git add a; git commit -qm first").check()
    run = review("echo 1 >a; git commit -qam second; git rev-parse HEAD").check()
    host.put("a", "mine")
    assert fwctl("apply").status != 0 and "apply" not in events(run)
    fwctl("apply", "--force").check()
    [apply] = run.log.records(event="apply")
    assert apply["forced"] and any(run.stdout.strip() in ref for ref in apply["refs"])


def test_a_long_list_is_cut_and_counted(fwctl, review):
    run = review("for i in $(seq 200); do : >$i$(printf %0200d 0); done").check()
    fwctl("apply").check()
    [apply] = run.log.records(event="apply")
    assert apply["truncated"] and apply["path_count"] == 200 > len(apply["paths"]) > 20


def test_an_apply_does_not_make_its_sandbox_the_latest(fwctl, host):
    for name in "ab":
        fwctl("run", "--name", "build", "--workspace", "review", "touch", name).check()
    first, second = (json.loads(line)["id"] for line in
                     fwctl("status", "--all", "--json").check().stdout.splitlines())
    fwctl("apply", first).check()
    assert "applied" in fwctl("verify", first).check().stdout
    for which in [], ["build"]:
        assert f"\n{second} (build)" in fwctl("verify", *which).check().stdout


@pytest.mark.slow
def test_a_shared_log_is_written_once_the_live_sandbox_has_ended(fwctl, host, review):
    log = host.scratch / "shared.jsonl"
    run = review("echo 1 >a", log=log).check()
    live = fwctl.sandbox(log=log)
    refused = fwctl("apply", id_of(run))
    assert refused.status != 0 and "once it has ended" in refused.stderr
    assert not (host.workspace / "a").exists()
    live.stop()
    fwctl("apply", id_of(run)).check()
    assert run.log.records(event="apply", sandbox=id_of(run))
    fwctl("verify", log).check()

    fwctl.sandbox(log=log)
    assert " apply " in fwctl("log", "-f", id_of(run)).check().stdout


def test_a_killed_sandbox_stays_incomplete(fwctl, host):
    live = fwctl.sandbox("--workspace", "review")
    live.run("touch", "a").check()
    live.process.popen.send_signal(signal.SIGKILL)
    live.process.wait()
    wait_until(lambda: fwctl("apply").status == 0, "the last of its processes to go")
    assert (host.workspace / "a").exists() and events(live)[-2:] == ["apply", "seal"]
    result = fwctl("verify")
    assert result.status == 1 and "has no `end`" in result.stdout and "applied" in result.stdout


@pytest.mark.parametrize("leave", [lambda path: None, lambda path: path.write_bytes(b"\0" * 9)])
def test_the_chain_goes_on_from_a_rotated_file(fwctl, host, review, leave):
    path = review("echo 1 >a").check().log.path
    path.rename(f"{path}.1")
    leave(path)
    if path.exists():
        os.chown(path, TESTER.uid, -1)
    fwctl("apply").check()
    assert re.search("in 2 files.*applied", fwctl("verify").check().stdout, re.DOTALL)


def test_a_record_that_a_crash_tore_is_removed(fwctl, review):
    run = review("echo 1 >a").check()
    torn = f'{{"v":1,"seq":{len(events(run))},"time":"20'
    run.log.path.write_text(run.log.path.read_text() + torn)
    fwctl("apply").check()
    assert "applied" in fwctl("verify").check().stdout


def make_pipe(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize("spoil, words", [
    (lambda host, path: path.unlink(), "is gone"),
    (lambda host, path: path.write_text(""), "is gone"),
    (lambda host, path: make_pipe(path), "pipe"),
    (lambda host, path: (host.home / STATE / "keys/seal.pem").unlink(), "no longer have"),
])
def test_changes_are_applied_without_a_log(fwctl, host, review, spoil, words):
    run = review("echo 1 >a").check()
    path = run.log.path
    spoil(host, path)
    before = path.exists() and path.stat().st_size
    assert re.search(f"not recorded.*{words}", fwctl("apply").check().stderr)
    assert (host.workspace / "a").exists() and (path.exists() and path.stat().st_size) == before


def test_a_log_that_went_to_a_device_gets_no_record(fwctl, host):
    fwctl("run", "--log", "/dev/null", "--workspace", "review", "touch", "a").check()
    assert "not recorded" in fwctl("apply").check().stderr
    assert (host.workspace / "a").exists()


@pytest.mark.parametrize("spoil", [lambda path: path.write_text("notes\n"),
                                   lambda path: path.chmod(0o400)])
def test_a_log_that_cannot_be_continued_stops_the_apply(fwctl, host, review, spoil):
    path = review("echo 1 >a").check().log.path
    spoil(path)
    refused = fwctl("apply")
    assert refused.status != 0 and "move it away" in refused.stderr
    assert not (host.workspace / "a").exists()
    path.rename(f"{path}.old")
    fwctl("apply").check()
    assert (host.workspace / "a").exists()


def test_a_full_disk_is_known_before_any_file_changes(fwctl, host, review):
    disk = host.scratch / "disk"
    host.shell('mkdir "$1"; mount -t tmpfs -o size=1m,uid=$2 tmpfs "$1"', disk, TESTER.uid)
    run = review("echo 1 >a", log=disk / "log").check()
    with pytest.raises(OSError, match="No space"):
        host.path(disk / "filler").write_bytes(bytes(2 << 20))
    refused = fwctl("apply")
    assert refused.status != 0 and "No space" in refused.stderr
    assert not (host.workspace / "a").exists()
    host.path(disk / "filler").unlink()
    fwctl("apply").check()
    assert "applied" in fwctl("verify").check().stdout
    assert run.log.path.stat().st_blocks * 512 < 32 << 10


def test_a_protection_that_lapsed_is_not_called_unchanged(fwctl, host):
    path = host.put(".envrc", "old")
    live = fwctl.sandbox()
    host.put("new", "new").rename(path)
    live.log.wait_for(event="gap", path=str(path))
    live.stop()
    output = fwctl("verify").check().stdout
    assert not re.search("files +unchanged", output), output
    assert re.search(f"warning +gap in `held`.*{path}\n", output), output

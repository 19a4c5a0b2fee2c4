"""Gaps in a protection, and the records that follow a sandbox's end, as the readers take them."""

import json
import re

import pytest

from test_verify import HOSTILE, STATE, Key, Writer, assert_fails, assert_only_text

GAP = {"path": "/srv/project/.envrc", "protection": "held", "covered": True}
TAKEN = {"changes_hash": "c" * 64, "path_count": 2, "protected_count": 1, "forced": True,
         "paths": ["/srv/project/a", "/srv/project/.envrc"], "protected": ["/srv/project/.envrc"],
         "refs": ["refs/heads/main " + "d" * 40]}


@pytest.fixture
def key(host):
    return Key(host, "signer")


@pytest.fixture
def read(fwctl, host, key):
    """read(log, command, *flags): a command that checks seals, on that log."""
    return lambda log, *command: fwctl(*command, "--key", key.public, host.put("log", log.content))


def ended(key):
    return Writer(key).start().end().seal()


@pytest.mark.parametrize("write, words", [
    (lambda log: log.add("gap", **GAP).end(),
     r"gap in `held` at \S+, restored: /srv/project/.envrc"),
    (lambda log: log.add("gap", **GAP | {"covered": False}).end(), "NOT restored"),
    (lambda log: log.add("gap", count=7).end(), r"lapsed \(7 times\)"),
    (lambda log: log.add("end", gaps=3), r"lapsed \(3 times\)"),
    (lambda log: log.add("gap", **GAP).add("end", gaps=1), r"lapsed \(1 time\)"),
])
def test_files_are_not_unchanged_after_a_gap(read, key, write, words):
    log = write(Writer(key).start()).seal()
    output = read(log, "verify").check().stdout
    assert re.search("files +LAPSED", output) and re.search(f"warning .*{words}", output), output
    assert re.search(r"\| files .*LAPSED", read(log, "report", "--markdown").check().stdout)


def test_a_flood_of_gaps_is_counted_and_leaves_other_sandboxes_alone(read, key):
    log = Writer(key).start()
    for number in range(100):
        log.add("gap", **GAP | {"path": f"/srv/{number}"})
    log.end().seal().start(sandbox="second").end().seal()
    first, second = read(log, "verify").check().stdout.split("\nsecond: ")
    assert first.count("gap in") == 32 and "(100 times)" in first
    assert re.search("files +unchanged", second) and "warning" not in second


def test_a_late_record_counts_for_its_own_sandbox(read, key):
    log = ended(key).start(sandbox="second").end().seal()
    log.add("apply", sandbox="first1", **TAKEN).seal().add("undo").seal().add("discard").seal()
    first, second = read(log, "verify").check().stdout.split("\nsecond: ")
    assert re.findall(r"\n  (applied|undone|discarded) ", first) == [
        "applied", "undone", "discarded"]
    assert "forced yes; changes hash cccccccccccc\n" in first and "refs/heads/main" in first
    assert "applied" not in second


@pytest.mark.parametrize("write, words", [
    (lambda log: log.seal(), "first1 has no `end`"),
    (lambda log: log.end(), "first1 has no final seal"),
    (lambda log: log.end().seal().add("dns"), "first1 has no final seal"),
    (lambda log: log.end().seal().add("undo"), "first1 has no seal"),
    (lambda log: log.end().seal().add("undo").seal().add("dns"), "first1 has no `start`"),
    (lambda log: log.end().seal().add("undo").start(sandbox="second").end().seal(),
     "first1 has no seal"),
])
def test_the_seal_of_a_late_record_vouches_for_no_other(read, key, write, words):
    log = write(Writer(key).start()).add("apply", sandbox="first1").seal()
    assert_fails(read(log, "verify"), f"incomplete: .*{words}")


def test_a_late_record_cannot_be_changed_or_lose_its_seal(read, key):
    log = ended(key).add("apply", **TAKEN).seal()
    *run, record, seal = log.lines
    for rest, words in [([record.replace(b"true", b"false"), seal], "broken"), ([seal], "broken"),
                        ([record], "incomplete: .* no seal"), ([record, seal[:50]], "incomplete"),
                        ([record[:50]], "incomplete: .* middle")]:
        log.lines = run + rest
        assert_fails(read(log, "verify"), words)


def test_only_the_latest_of_many_late_records_are_stated(read, key):
    log = ended(key)
    for number in range(20):
        log.add("apply", **TAKEN | {"paths": [f"/srv/file{number}"]}).seal()
    output = read(log, "verify").check().stdout
    assert "only the latest" in output and "/srv/file19\n" in output and "/srv/file0" not in output


def test_the_timeline_ends_with_the_run(read, key):
    log = ended(key).add("apply", time="2026-02-02T03:04:05.000006Z", **TAKEN).seal()
    output = read(log, "report", "--markdown").check().stdout
    assert "\n0 ms in all" in output and "| applied | `2026-02-02" in output


def test_names_stay_text(fwctl, read, key):
    name = "<img src=x>|`" + HOSTILE
    log = Writer(key).start().add("gap", **GAP | {"path": name}).add("end", waiting=name).seal()
    log.add("apply", paths=[name], protected=[name], refs=[name]).seal()
    assert_only_text(read(log, "verify").check().stdout)
    assert_only_text(fwctl("log", "log").check().stdout)
    for flags in [], ["--markdown"]:
        output = read(log, "report", *flags).check().stdout
        assert_only_text(output)
        assert "<img" not in output and output.count("img src=x") == 6


def test_the_listing_has_words_for_each(fwctl, host, key):
    log = Writer(key).start().add("gap", **GAP | {"covered": False}).end().add("apply", **TAKEN)
    _, gap, _, apply = fwctl("log", host.put("log", log.content)).check().stdout.splitlines()
    assert gap.endswith("/srv/project/.envrc; protection held; covered no")
    assert re.search("apply +first1 +path count 2; forced yes; .*paths /srv/project/a ", apply)


def test_a_shared_log_still_tells_its_sandboxes_apart(fwctl, host, key):
    log = Writer(key).start(name="one").end().seal().start(sandbox="second", name="two")
    shared = host.put("log", log.add("apply", sandbox="first1").seal().content)
    logs = host.put(host.home / STATE / "logs/notes", "").parent
    for name in "first1", "second":
        (logs / f"{name}.jsonl").symlink_to(shared)
    rows = map(json.loads, fwctl("status", "--all", "--json").check().stdout.splitlines())
    assert [(row["name"], "ended" in row) for row in rows] == [("one", True), ("two", False)]
    assert "applied" in fwctl("verify", "--key", key.public, "one").check().stdout
    assert_fails(fwctl("verify", "--key", key.public, "two"), "incomplete")

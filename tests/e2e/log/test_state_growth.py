"""The state folder stays quick to read as it grows, and fwctl names the command that frees it."""

import json
import os
import re
import shlex

import pytest

from lab import wire
from lab.fwctl import allow
from lab.plan import ALLOWED, TESTER
from lab.waiting import wait_until
from test_past import age, ids, old_log
from test_verify import STATE, Writer

RUNS = 250


@pytest.fixture
def logs(host):
    return host.home / STATE / "logs"


def traced(host, program, *arguments, options=()):
    """Runs fwctl under strace, which a leak check cannot share it with."""
    trace = host.scratch / "trace"
    result = host.run("strace", "-o", trace, *options, program, *arguments, user=TESTER,
                      cwd=host.workspace,
                      env={"PATH": "/usr/bin:/bin", "ASAN_OPTIONS": "detect_leaks=0"})
    result.calls = trace.read_text().splitlines()
    return result


def make_runs(host, logs, layout):
    """The oldest is named `first`, so that a search for it passes all the others."""
    shared = Writer()
    host.put(logs / "notes", "")
    for number in range(RUNS):
        name = f"run{number:03}.jsonl"
        log = shared if layout == "one shared log" else Writer()
        log.start(sandbox=name[:6], name="other" if number else "first").end()
        if layout == "rotated":
            host.put(logs / f"{name}.1", log.lines.pop(0))
        if layout in ("plain", "rotated"):
            host.put(logs / name, log.content)
        elif layout == "links":
            (logs / name).symlink_to(host.put(name, log.content))
        else:
            (logs / name).symlink_to(host.workspace / "shared.jsonl")
    host.put("shared.jsonl", shared.content)
    for path in sorted(logs.iterdir()):
        age(path, 31)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["plain", "rotated", "links", "one shared log"])
def test_the_work_grows_no_faster_than_the_runs(host, program, logs, layout):
    make_runs(host, logs, layout)
    for command, words in [("status --all", "run249"), ("status --all first", "run000"),
                           ("log first", "run000"), ("log", "run249"), ("verify first", "run000"),
                           ("report first", "run000"), ("learn first", "version"),
                           ("prune", "run249")]:
        result = traced(host, program, *command.split(), options=["--trace=getdents64,read"])
        assert words in result.stdout, result
        listed, read = (sum(int(call.rpartition("= ")[2].split()[0]) for call in result.calls
                            if call.startswith(name)) for name in ("getdents64", "read"))
        assert listed < 1000 * RUNS and read < 10_000 * RUNS, command
    assert [path.name for path in logs.iterdir()] == ["notes"]


def test_a_copy_of_a_log_does_not_stand_in_for_it(fwctl, host, logs):
    host.put(logs / "notes", "")
    own = host.put("own", Writer().start(name="real").end().content)
    copy = host.put("copy", Writer().start(sandbox="second").start(sandbox="first1").content)
    (logs / "second.jsonl").symlink_to(copy)
    (logs / "first1.jsonl").symlink_to(own)
    age(logs / "second.jsonl", 1)
    rows = map(json.loads, fwctl("status", "--all", "--json").check().stdout.splitlines())
    assert [(row["id"], row.get("name")) for row in rows] == [("second", None), ("first1", "real")]


def test_numbers_that_are_far_apart_cost_nothing(fwctl, host, logs):
    log = Writer().start().add("rotate").end()
    for suffix, line in zip((".1", ".4000000000", ""), log.lines):
        age(host.put(logs / f"first1.jsonl{suffix}", line), 31)
    assert fwctl("log", "--json", "first1").check().stdout.encode() == log.content
    fwctl("prune").check()
    assert list(logs.iterdir()) == []


def test_rotated_files_that_a_crash_left_alone_are_found_and_pruned(fwctl, host, logs):
    age(host.put(logs / "first1.jsonl.1", Writer().start(name="build").content), 31)
    assert ids(fwctl("log", "--json", "build")) == {"first1"}
    fwctl("prune").check()
    assert list(logs.iterdir()) == []


def test_a_name_outlives_log_keep(fwctl, logs):
    sandbox = fwctl.sandbox("--name", "build", "--log-max-size", "1KiB", "--log-keep", "1",
                            log=logs.parents[3] / "audit.jsonl")
    log, own = sandbox.log.path, sandbox.log.records()[0]["sandbox"]
    wait_until(lambda: wire.resolve(sandbox, "denied.example") or
               list(log.parent.glob("audit.jsonl.[3-9]")), "the third rotation")
    sandbox.stop()
    sandbox.log.path = log.with_name("absent")
    assert ids(fwctl("log", "--json", "build")) == {own}
    assert f"{own} (build): its start is not" in fwctl("verify", "build").stdout
    assert fwctl("status", "--all", "build").check().stdout.split()[6:8] == [own, "build"]


def follow_advice(fwctl, words, **options):
    """Returns the command, having run it."""
    command = re.search(r"`fwctl (prune.*?)`", words)
    assert command, words
    fwctl(*shlex.split(command[1]), **options).check()
    return command[1]


def large_log(host, logs, sandbox, days):
    path = old_log(host, logs / f"{sandbox}.jsonl", sandbox)
    os.truncate(path, 1 << 30)
    return age(path, days)


@pytest.mark.parametrize("days, command", [
    (31, "prune"), (8, "prune --older-than 7d"), (0, "prune --older-than 0"),
    (-9, "prune --older-than 0"),
])
def test_a_large_folder_gets_the_mildest_prune_that_frees_it(fwctl, host, logs, days, command):
    log = large_log(host, logs, "large1", days)
    assert "prune" not in fwctl("run", "--quiet", "true").check().stderr
    assert f"`fwctl {command}`" in fwctl("status").stderr
    warning = fwctl("run", "true").check().stderr
    assert log.exists()
    assert follow_advice(fwctl, warning) == command
    assert not log.exists() and "prune" not in fwctl("run", "true").check().stderr


def test_doctor_and_serve_give_the_advice_too(fwctl, host, logs):
    large_log(host, logs, "large1", 31)
    assert re.search(r"^warn .*`fwctl prune`", fwctl("doctor").stdout, re.MULTILINE)
    fwctl.spawn("serve", "--listen", "127.0.0.1:3128").wait_for_stderr("`fwctl prune`")


def test_no_advice_is_given_for_what_prune_would_leave(fwctl, host, logs):
    os.truncate(host.put(logs / "notes.jsonl", "{}\n"), 1 << 30)
    assert "prune" not in fwctl("run", "true").check().stderr


def test_many_logs_are_not_measured_at_every_start(fwctl, host, program, logs):
    def files_seen():
        result = traced(host, program, "run", "true", options=["--trace=%file"]).check()
        return sum(bool(re.search(r"run\d{3}\.jsonl", call)) for call in result.calls)

    make_runs(host, logs, "plain")
    assert (files_seen(), files_seen()) == (RUNS, 0)
    age(logs.parent / "logs-measured", 1)
    assert (files_seen(), files_seen()) == (RUNS, 0)


class Disk:
    """A small one, for the state folder."""

    def __init__(self, host):
        folder = host.scratch / "disk"
        host.shell('mkdir "$1"; mount -t tmpfs -o size=1m,uid=$2,mode=700 tmpfs "$1"', folder,
                   TESTER.uid)
        self.env = {"XDG_STATE_HOME": folder}
        self.path = host.path(folder)

    def fill(self, name="filler"):
        with pytest.raises(OSError, match="No space"):
            (self.path / name).write_bytes(bytes(2 << 20))


@pytest.fixture
def disk(fwctl, host):
    disk = Disk(host)
    for _ in range(3):
        fwctl("run", "true", env=disk.env).check()
    return disk


@pytest.mark.parametrize("command, status", [
    ("run --quiet true", 125), ("serve --listen 127.0.0.1:3128", 1), ("status", 1), ("doctor", 1)])
def test_the_advice_frees_a_full_disk_of_todays_logs(fwctl, disk, command, status):
    disk.fill()
    result = fwctl(*command.split(), env=disk.env)
    words = result.stdout + result.stderr
    assert (result.status, words.count("is full")) == (status, 1), result
    follow_advice(fwctl, words, env=disk.env)
    fwctl("run", "true", env=disk.env).check()


def test_a_log_that_cannot_be_written_gets_the_advice(fwctl, disk):
    run = fwctl.spawn("run", "--quiet", *allow(ALLOWED.name), "--", "sh", "-c",
                      f"echo ready; while :; do getent hosts {ALLOWED.name}; sleep 0.02; done",
                      env=disk.env)
    run.wait_for_stdout("ready")
    disk.fill()
    run.wait_for_stderr("is full")
    follow_advice(fwctl, run.stderr, env=disk.env)
    run.wait_for_stderr("can be written again")


def test_a_home_that_fills_the_disk_is_named(fwctl, disk):
    result = fwctl("run", "--home", "agent", "--", "sh", "-c", "cat /dev/zero >~/big", env=disk.env)
    assert "No space" in result.stderr
    words = fwctl("run", "true", env=disk.env).stderr
    assert follow_advice(fwctl, words, env=disk.env) == "prune --home agent"
    fwctl("run", "true", env=disk.env).check()


def test_prune_removes_a_home_whatever_the_workload_left_in_it(fwctl, host, logs):
    outside, homes = host.put("folder/file", "kept"), logs.with_name("homes")
    fwctl("run", "--home", "other", "true").check()
    fwctl("run", "--home", "agent", "--", "/usr/bin/python3", "-c", f"""if True:
        import os
        os.chdir(os.environ["HOME"])
        os.symlink("{outside.parent}", "link")
        for mode in [0, 0o500] * 15:
            os.makedirs("closed/inner")
            os.chmod("closed", mode)
            os.mkdir("d" * 200)
            os.chdir("d" * 200)
        """).check()
    assert fwctl("prune", "--home", "agent", "--dry-run").check().stdout == f"{homes}/agent\n"
    fwctl("prune", "--home", "agent").check()
    assert [path.name for path in homes.iterdir()] == ["other"]
    assert outside.exists() and len(list(logs.iterdir())) == 2


@pytest.mark.parametrize("name, words", [
    ("agent", "is using"), ("absent", "no kept home"), ("..", "no kept home"),
    ("../keys", "no kept home")])
def test_prune_leaves_a_home_in_use_and_what_is_no_home(fwctl, logs, name, words):
    fwctl.sandbox("--home", "agent")
    result = fwctl("prune", "--home", name)
    assert result.status == 1 and words in result.stderr
    assert (logs.parent / "homes/agent").exists() and (logs.parent / "keys").exists()


def test_prune_removes_trust_only_if_asked_and_the_folder_is_gone(fwctl, host, logs):
    files = [host.put(f"{name}/fwctl.yaml", "version: 1") for name in ("kept", "emptied", "gone")]
    for file in files:
        fwctl("trust", file).check()
    files[1].unlink()
    files[2].unlink()
    files[2].parent.rmdir()
    fwctl("prune", "--older-than", "0").check()
    assert len(list(logs.with_name("trust").iterdir())) == 3
    others = [host.put(logs.with_name("trust") / name, "mine") for name in ("notes", "notes.txt")]
    fwctl("prune", "--trust").check()
    assert all(path.exists() for path in others)
    left = "".join(path.read_text() for path in logs.with_name("trust").iterdir())
    assert [str(file) in left for file in files] == [True, True, False]


@pytest.mark.parametrize("place", ["agent", "agent/project"])
def test_prune_leaves_what_is_mounted_in_a_home(fwctl, host, logs, place):
    outside = host.put("folder/file", "kept")
    fwctl("run", "--home", "agent", "--", "sh", "-c", "mkdir ~/project").check()
    host.run("mount", "--bind", outside.parent, logs.with_name("homes") / place).check()
    result = fwctl("prune", "--home", "agent")
    assert outside.exists()
    assert result.status == 1 and f"{place} is a mount" in result.stderr


def test_prune_leaves_the_home_of_a_sandbox_from_another_login(fwctl, host, logs):
    elsewhere = {"XDG_RUNTIME_DIR": host.put("runtime/file", "").parent}
    fwctl("run", "--home", "unused", "true").check()
    fwctl.sandbox("--home", "agent")
    result = fwctl("prune", "--home", "agent", env=elsewhere)
    assert result.status == 1 and "may be using" in result.stderr
    fwctl("prune", "--home", "unused", "--home", "unused").check()
    assert [path.name for path in logs.with_name("homes").iterdir()] == ["agent"]

"""Limits by rlimit and cgroup v1. Each workload stops by itself if its limit fails."""

import contextlib
import signal

import pytest

from lab.cgroups import CONTROLLERS, Cgroups, own_folders
from lab.plan import ROOT, TESTER
from lab.waiting import wait_until

MIB = 1 << 20
DEFAULT_PIDS = 4096


def python(source):
    return ["--", "/usr/bin/python3", "-ISc", source]


# Every process forks in every round, which makes 128 at most. Each leaves a dot, and stays until
# all have stopped forking.
FORK_BOMB = python("""
import os
forking, still_forking = os.pipe()
for _ in range(7):
    try:
        os.fork()
    except BlockingIOError:
        pass
os.write(1, b".")
os.close(still_forking)
os.read(forking, 1)
""")

HOG = python("held = b'x' * (200 << 20); print('survived')")

SPIN = """
import time
while time.process_time() < {}:
    pass
print("survived")
"""


def resources(run):
    return run.log.records(event="start")[0]["boundaries"]["resources"]


def end(run):
    return run.log.records(event="end")[0]


@pytest.fixture
def cgroups():
    """Delegated to the user. List it before `fwctl`, so that it outlasts the test's processes."""
    if set(own_folders()) != set(CONTROLLERS):
        pytest.skip("this machine has no cgroup v1; test_limits_guest.py covers v2")
    with contextlib.closing(Cgroups()) as cgroups:
        cgroups.delegate(TESTER)
        yield cgroups
        assert cgroups.children() == []


def test_a_plain_run_has_a_cap_on_processes_and_makes_no_cgroup(cgroups, fwctl):
    sandbox = fwctl.sandbox(preexec_fn=cgroups.enter)
    assert cgroups.children() == []
    assert resources(sandbox).items() >= {"pids": DEFAULT_PIDS, "pids_by": "rlimit"}.items()
    assert sandbox.run("bash", "-c", "ulimit -Hu").stdout == f"{DEFAULT_PIDS + 1}\n"
    assert "limit" not in end(sandbox.stop())


def test_root_is_capped_by_a_cgroup(cgroups, fwctl, host):
    host.shell("mkdir /tmp/root")
    run = fwctl.run("--", "true", user=ROOT, cwd="/tmp/root", env={"XDG_STATE_HOME": "/run/state"},
                    preexec_fn=cgroups.enter).check()
    assert resources(run).items() >= {"pids": DEFAULT_PIDS, "pids_by": "cgroup"}.items()


def test_a_fork_bomb_is_stopped_without_a_cgroup(fwctl):
    assert len(fwctl.run(*FORK_BOMB).check().stdout) == 128
    run = fwctl.run("--pids", "20", *FORK_BOMB).check()
    assert 10 < len(run.stdout) <= 20
    assert resources(run).items() >= {"pids": 20, "pids_by": "rlimit"}.items()


def test_a_fork_bomb_is_stopped_and_reported_by_a_cgroup(cgroups, fwctl):
    run = fwctl.run("--pids", "20", *FORK_BOMB, preexec_fn=cgroups.enter).check()
    assert 10 < len(run.stdout) <= 20
    assert "reached limits.pids (20)" in run.stderr
    assert end(run)["limit"] == "pids"


def test_a_memory_hog_is_killed(cgroups, fwctl):
    roomy = fwctl.run("--memory", "400MiB", *HOG, preexec_fn=cgroups.enter).check()
    assert end(roomy)["peak_memory_bytes"] >= 200 * MIB and "limit" not in end(roomy)

    run = fwctl.run("--memory", "64MiB", *HOG, preexec_fn=cgroups.enter)
    assert (run.status, run.stdout) == (137, "")
    assert "ended by limits.memory (64 MiB)" in run.stderr
    assert end(run)["limit"] == "memory"
    assert 32 * MIB < end(run)["peak_memory_bytes"] <= 65 * MIB
    assert resources(run)["memory_bytes"] == 64 * MIB


@pytest.mark.slow
def test_memory_is_shared_by_the_whole_sandbox(cgroups, fwctl):
    hold = "python3 -ISc \"import time; held = b'x' * (40 << 20); time.sleep(3)\""
    run = fwctl.run("--memory", "64MiB", "--", "sh", "-c", f"{hold} & {hold} & wait",
                    preexec_fn=cgroups.enter).check()
    assert "reached limits.memory" in run.stderr
    assert end(run)["limit"] == "memory"


def test_a_spinner_is_throttled(cgroups, fwctl):
    sandbox = fwctl.sandbox("--cpus", "0.1", preexec_fn=cgroups.enter)
    sandbox.run(*python(SPIN.format(0.2))[1:]).check()
    statistics = next(cgroups.folders["cpu"].glob("fwctl-*/cpu.stat")).read_text()
    assert int(dict(map(str.split, statistics.splitlines()))["nr_throttled"]) > 0
    assert resources(sandbox)["millicpus"] == 100
    assert end(sandbox.stop())["cpu_ms"] >= 200


def test_the_callers_own_limits_still_hold(cgroups, fwctl):
    cgroups.set("memory.limit_in_bytes", 150 * MIB)
    cgroups.set("cpu.cfs_quota_us", 90000)
    run = fwctl.run("--memory", "1GiB", "--cpus", "2", *HOG, preexec_fn=cgroups.enter)
    assert (run.status, run.stdout) == (137, "")
    assert resources(run)["millicpus"] == 900


@pytest.mark.parametrize("key, value", [("memory", "64MiB"), ("cpus", "1")])
def test_a_limit_that_needs_a_cgroup_is_refused_without_one(fwctl, key, value):
    run = fwctl.run(f"--{key}", value, "--", "echo", "ran")
    assert (run.status, run.stdout) == (125, "")
    assert f"limits.{key} needs a cgroup" in run.stderr and "delegated to you" in run.stderr


def test_no_cgroup_is_left_after_sigkill(cgroups, fwctl):
    run = fwctl.start("--memory", "64MiB", "--cpus", "1", "--", "sh", "-c", "echo up; sleep 30",
                      preexec_fn=cgroups.enter)
    run.wait_for_stdout("up")
    assert cgroups.children()
    run.popen.send_signal(signal.SIGKILL)
    wait_until(lambda: not cgroups.children(), "the cgroups to be removed")


@pytest.mark.parametrize("prelude, number", [
    ("", signal.SIGXCPU),
    ("import signal; signal.signal(signal.SIGXCPU, signal.SIG_IGN)", signal.SIGKILL),
], ids=["plain", "deaf"])
def test_a_spinner_is_ended_by_cpu_time(fwctl, prelude, number):
    run = fwctl.run(*python(prelude + SPIN.format(5)), policy={"limits": {"cpu_time": "1s"}})
    assert (run.status, run.stdout) == (128 + number, "")
    assert "ended by limits.cpu_time (1 s)" in run.stderr
    assert end(run)["limit"] == "cpu_time"
    assert resources(run)["cpu_time_ms"] == 1000


def test_a_file_filler_is_ended_by_file_size(fwctl, host):
    run = fwctl.run("--", "dd", "if=/dev/zero", "of=filler", "bs=64k", "count=128",
                    policy={"limits": {"file_size": "1MiB"}})
    assert run.status == 128 + signal.SIGXFSZ
    assert (host.workspace / "filler").stat().st_size == MIB
    assert "ended by limits.file_size" in run.stderr
    assert end(run)["limit"] == "file_size"


def test_open_files_and_core_dumps_cannot_be_raised(fwctl):
    script = "ulimit -Sn; ulimit -n 65 || echo files; ulimit -c 8 || echo core"
    run = fwctl.run("--", "sh", "-c", script, policy={"limits": {"open_files": 64}})
    assert run.stdout.split() == ["64", "files", "core"]
    assert resources(run).items() >= {"open_files": 64, "core_dumps": False}.items()


def test_init_survives_small_limits(fwctl):
    limits = {"open_files": 8, "file_size": 1, "pids": 1, "cpu_time": "1s"}
    assert fwctl.run("--", "sh", "-c", "exit 7", policy={"limits": limits}).status == 7


def test_only_a_real_timeout_is_recorded_as_one(fwctl):
    assert end(fwctl.run("--timeout", "1s", "--", "sleep", "30"))["limit"] == "timeout"
    assert "limit" not in end(fwctl.run("--timeout", "1h", "--", "sh", "-c", "exit 124"))


@pytest.mark.parametrize("key, value", [("memory", "1GiB"), ("cpus", 1), ("pids", 64),
                                        ("disk", "1GiB")])
def test_up_refuses_a_limit_that_it_cannot_keep(fwctl, host, key, value):
    host.write("/run/policy.yaml", f"limits: {{{key}: {value}}}")
    run = fwctl("up", "--policy", "/run/policy.yaml", "--log", "/run/audit.jsonl", "--user",
                TESTER.name, "--", "echo", "ran", user=ROOT, env={"XDG_STATE_HOME": "/run/state"})
    assert run.status != 0 and run.stdout == ""
    assert f"limits.{key}" in run.stderr

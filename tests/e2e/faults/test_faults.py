"""Processes die, and the disk, descriptors and clock fail. Trial.conclude() judges each time."""

import contextlib
import time

import psutil
import pytest

from lab import wire
from lab.fwctl import GATE_STOPPED, INIT
from lab.plan import User
from lab.process import is_dead
from lab.serve import opened
from lab.trial import EFFORT, only, pid_on_host
from lab.waiting import wait_until

pytest_plugins = ["lab.trial"]

DAY = 24 * 60 * 60


def kill(process):
    process.kill()
    wait_until(lambda: is_dead(process), f"{process} to die")


def pause(chance):
    time.sleep(chance.uniform(0, 0.2))


def test_the_gate_is_killed_under_load(fwctl, trial, chance):
    fwctl.tolerate(GATE_STOPPED)
    trial.start()
    with trial.load():
        for number in range(1, 4 * EFFORT + 1):
            pause(chance)
            kill(trial.gate())
            # Every other time, the next gate dies as it starts.
            if number % 2:
                kill(trial.gate())
            wait_until(lambda: trial.attempt("absolute-form") or trial.passes("connect"), "a gate")
    trial.conclude()
    assert len(trial.log.records(event="restart")) >= 4 * EFFORT


@pytest.mark.slow
def test_the_supervisor_is_killed_under_load(trial, chance):
    trial.start()
    with trial.load() as load:
        for _ in range(3 * EFFORT):
            load.wait_for_calls(2)
            pause(chance)
            family = psutil.Process(trial.process.popen.pid).children(recursive=True)
            trial.process.popen.kill()
            wait_until(lambda: all(map(is_dead, family)), lambda: f"the end of {family}")
            trial.stop()
            assert trial.passing() == set()
            assert trial.verify().startswith("incomplete: ")
            trial.start()
    trial.conclude()


@pytest.mark.slow
@only("run")
def test_init_is_killed_under_load(trial, chance):
    trial.start()
    with trial.load() as load:
        load.wait_for_calls(5)
        pause(chance)
        kill(trial.process.descendant(INIT))
        assert trial.process.wait(timeout=90).status == 137
    assert trial.passing() == set()
    assert trial.verify().startswith("verified: ")
    trial.stop()
    trial.start().conclude()


@only("run")
@pytest.mark.parametrize("helper", ["fwctl-janitor", "fwctl-publish"])
def test_a_helper_is_killed_under_load(trial, chance, helper):
    trial.flags += ["--publish", "3000"]
    trial.start()
    with trial.load() as load:
        pause(chance)
        kill(trial.process.descendant(helper))
        load.wait_for_calls(5)
    trial.conclude()


class Disk:
    """A small file system that holds the trial's log."""

    def __init__(self, host, trial):
        folder = host.scratch / "disk"
        host.shell('mkdir "$1"; mount -t tmpfs -o size=16m tmpfs "$1"', folder)
        self._filler, self._trial = host.path(folder / "filler"), trial
        trial.log_path = folder / "trial.jsonl"

    def fill(self):
        with pytest.raises(OSError, match="No space"):
            self._filler.write_bytes(bytes(17 << 20))
        # The log's last page still has room for a few records.
        wait_until(lambda: not self._trial.passes("absolute-form"), "traffic to stop")
        self._trial.process.wait_for_stderr("cannot write the log: No space left on device")

    def clear(self):
        self._filler.unlink()


@pytest.mark.slow
def test_the_disk_fills_under_load_and_the_gate_dies_meanwhile(fwctl, host, trial, chance):
    fwctl.tolerate(GATE_STOPPED)
    disk = Disk(host, trial)
    trial.start()
    with trial.load():
        pause(chance)
        disk.fill()
        assert trial.passing() == set()
        trial.check_far_end()
        disk.clear()
        trial.wait_for_recovery()

        disk.fill()
        kill(trial.gate())
        trial.process.wait_for_stderr(GATE_STOPPED)
        # A torn record was removed, and its room may let the next gate start.
        wait_until(lambda: not trial.attempt("absolute-form"), "traffic to stop")
        time.sleep(0.6)
        trial.check_far_end()
        disk.clear()
    trial.conclude()


def test_a_sandbox_that_ends_on_a_full_disk_says_so(host, trial):
    disk = Disk(host, trial)
    trial.start()
    disk.fill()
    process = trial.stop()
    trial.check_far_end()
    # The room of a torn record may be enough for the end.
    if not trial.log.records(event="end"):
        assert "cannot write the log's `end` record: No space left on device" in process.stderr
        assert process.status != 0
        assert trial.verify().startswith("incomplete: ")
    disk.clear()
    trial.start().conclude()


@contextlib.contextmanager
def spare_descriptors(host, process, count):
    """Lowers a live process's soft limit, as its own user."""
    def set_limit(limit):
        host.run("prlimit", "--pid", pid_on_host(process), f"--nofile={limit}:",
                 user=User("owner", process.uids().real)).check()

    limits = host.path(f"/proc/{pid_on_host(process)}/limits").read_text()
    before = int(limits.partition("Max open files")[2].split()[0])
    used = {int(path.name) for path in host.path(f"/proc/{pid_on_host(process)}/fd").iterdir()}
    set_limit([number for number in range(before) if number not in used][count] if count else 3)
    yield
    set_limit(before)


@pytest.mark.slow
def test_the_gate_runs_out_of_descriptors(host, trial):
    gate = trial.start().gate()
    with trial.load() as load:
        for count in 1, 2, 3, 5:
            with spare_descriptors(host, gate, count):
                load.wait_for_calls(3)
        with spare_descriptors(host, gate, 0):
            assert not trial.attempt("connect")
    trial.conclude()


def test_the_supervisor_runs_out_of_descriptors_and_then_the_gate_dies(fwctl, host, trial):
    fwctl.tolerate(GATE_STOPPED)
    gate = trial.start().gate()
    with trial.load(), spare_descriptors(host, gate.parent(), 0):
        assert trial.passing() == set(trial.kinds)
        kill(gate)
        trial.process.wait_for_stderr(
            "Too many open files; the network stays closed until the gate can start")
        assert not trial.attempt("connect")
    trial.conclude()


@pytest.mark.slow
@pytest.mark.parametrize("offset", [-400 * DAY, 400 * DAY], ids=["back", "forward"])
def test_the_wall_clock_jumps(trial, mishaps, offset):
    if trial.token:
        trial.token = trial.issuer.token(exp=int(time.time()) + 1000 * DAY)
    trial.start(mishaps.env)
    with opened(trial, trial.new_name(), trial.echo.port, trial.token) as tunnel, trial.load():
        mishaps.set_wall_clock(offset)
        # By that clock, the origin's certificate is not valid.
        assert trial.passing() == {kind for kind in trial.kinds if "inspected" not in kind}
        assert wire.echoes(tunnel)
        mishaps.set_wall_clock(0)
    trial.conclude()

    closes = trial.log.records(event="close")
    assert any("certificate" in record.get("error", "") for record in closes)
    assert max(record["duration_ms"] for record in closes) < DAY * 1000
    assert len({record["time"][:4] for record in closes}) > 1

"""Allocations fail, one alone or all from there on, at points spread over each piece of work."""

import pytest

from lab.fwctl import GATE_STOPPED
from lab.mishaps import FOR_GOOD
from lab.trial import EFFORT, only, pid_on_host
from lab.waiting import wait_until

pytest_plugins = ["lab.trial"]

FAILED = {"run": {125}, "up": {1, 2}, "serve": {1, 2}}


def points(chance, total, count):
    """Libraries allocate the most, so the first and last few, which are fwctl's, get a share."""
    everywhere = range(total)
    ends = sorted({*everywhere[:40], *everywhere[-40:]})
    return sorted({point for part in (everywhere, ends)
                   for point in chance.sample(part, min(count * EFFORT, len(part)))})


@pytest.mark.slow
@only("run", "serve")
def test_the_gate_runs_out_of_memory(fwctl, trial, mishaps, chance):
    def failing(first, count):
        return mishaps.failing(first, count, pid_on_host(trial.gate()))

    def count_allocations(attempt, kind):
        with failing(0, 0):
            attempt(kind)
        return mishaps.allocations

    fwctl.tolerate(GATE_STOPPED)
    trial.start(mishaps.env).wait_for_recovery()
    totals = {(attempt, kind): count_allocations(attempt, kind)
              for attempt in (trial.attempt, trial.attempt_denied) for kind in trial.kinds}
    assert sum(totals.values()) > 100
    for (attempt, kind), total in totals.items():
        for point in points(chance, total, 2):
            with failing(point, chance.choice([1, FOR_GOOD])):
                attempt(kind)
        # So that the next failures are met by a gate that is doing the work.
        wait_until(lambda: trial.passes(kind), lambda: f"{kind} to pass again: {trial.process}")
    trial.conclude()
    assert {record["cause"] for record in trial.log.records(event="restart")} <= {"out of memory"}


def test_memory_runs_out_at_the_start(fwctl, trial, mishaps, chance):
    fwctl.tolerate(GATE_STOPPED)
    # LeakSanitizer would report what the libraries drop when they fail.
    env = mishaps.env | {"LSAN_OPTIONS": "detect_leaks=0"}
    trial.start()  # so that the log's key exists, and a fence's rules are in place
    trial.stop()
    with mishaps.failing(0, 0):
        trial.start(env)
    total = mishaps.allocations
    trial.stop()

    refusals, faults = 0, []
    for point in points(chance, total, 6):
        count = chance.choice([1, FOR_GOOD])
        with mishaps.failing(point, count):
            serves = trial.spawn(env)
        if serves:
            trial.attempt_denied("connect")
            trial.attempt("absolute-form")
            trial.stop()
        elif trial.process.status in FAILED[trial.placement] and "fwctl: " in trial.process.stderr:
            refusals += 1
        else:
            faults.append((point, count, trial.process.status, trial.process.stderr))
    assert faults == []
    assert refusals > 0
    trial.start().conclude()

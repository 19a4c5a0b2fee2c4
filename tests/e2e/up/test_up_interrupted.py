"""Under constant probing, nothing that happens to fwctl lets a denied packet out."""

import signal
import time

import pytest

from lab.entrances import EVERYWHERE, passes
from lab.fence import UP_PLACEMENTS
from lab.fwctl import GATE_STOPPED
from lab.plan import ALLOWED, OTHER
from lab.prober import NOTHING, Prober
from lab.waiting import TIMEOUT, wait_until

STEPS = 12

# LeakSanitizer checks an exiting process from a clone of it, and hangs if that clone is killed.
NO_LEAK_CHECK = {"LSAN_OPTIONS": "detect_leaks=0"}


@pytest.fixture(params=UP_PLACEMENTS)
def fence(fences, fwctl, witness, request):
    """Is up and probed during the test. Afterwards it must recover, and have let nothing out."""
    fwctl.tolerate(GATE_STOPPED)
    fence = fences.make(request.param).allow(ALLOWED.name).up()
    with Prober(fence) as fence.prober:
        yield fence
        fence.allow(ALLOWED.name).up()
        fence.prober.wait_a_round()
    assert witness.arrived() == NOTHING
    assert passes(fence, ALLOWED.name) == EVERYWHERE
    assert fence.log.records(verdict="deny")
    fence.down()
    witness.assert_open(fence)


def moments(action):
    """Delays that are spread over the time that action() takes."""
    start = time.monotonic()
    action()
    duration = time.monotonic() - start
    return [duration * step / STEPS for step in range(STEPS)]


def change_policy(fence, step):
    return fence.allow(ALLOWED.name, f"{OTHER.name}:{1000 + step}")


def test_repeating_up_and_reload(fence):
    for step in range(0, STEPS, 2):
        fence.up()
        change_policy(fence, step).up()
        change_policy(fence, step + 1).reload().check()


def test_killing_the_gate(fence):
    for _ in range(3):
        gate = fence.gate()
        gate.kill()
        wait_until(lambda: fence.is_serving() and fence.gate().pid != gate.pid, "a new gate")
        fence.prober.wait_a_round()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda n: n.name)
def test_interrupting_up(fences, fence, number):
    for step, delay in enumerate(moments(change_policy(fence, STEPS).up)):
        starting = fence.control.spawn(*change_policy(fence, step).command(), env=NO_LEAK_CHECK)
        time.sleep(delay)
        processes = fences.processes()
        for process in processes if step % 2 else processes[-1:]:
            process.send(number)
        starting.wait(TIMEOUT)
        fence.prober.wait_a_round()


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["supervisor", "gate"])
def test_interrupting_reload(fence, victim):
    for step, delay in enumerate(moments(change_policy(fence, STEPS).reload)[::2]):
        wait_until(fence.up().is_serving, "the gate to serve")
        process = getattr(fence, victim)()
        change_policy(fence, step)
        reloading = fence.control.spawn("reload", fence.name)
        time.sleep(delay)
        process.kill()
        reloading.wait()
        fence.prober.wait_a_round()

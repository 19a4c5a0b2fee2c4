"""`fwctl status`: what is in force, for people, scripts and health checks."""

import json
import signal

import pytest

from lab import entrances
from lab.fwctl import GATE
from lab.plan import ALLOWED, DENIED, OTHER, TESTER
from lab.waiting import wait_until


def listed(process):
    return [json.loads(line)["name"] for line in process.check().stdout.splitlines()]


def test_with_nothing_in_force_it_fails(fences, fwctl):
    for process in (fences.as_root("status"), fences.as_root("status", "--json"), fwctl("status")):
        assert process.status == 1, process
    assert fences.as_root("status", "--json").stdout == ""


@pytest.mark.parametrize("placement, called", [
    ("shared", "up"), ("pid", "outside"), ("interface", "interface"), ("run", "run")])
def test_it_describes_the_fence(fences, placement, called):
    fence = fences.make(placement).allow(ALLOWED.name, OTHER.name).start("--deny", DENIED.name)
    status, start = fence.status(), fence.log.wait_for(event="start")
    expected = {"id": start["sandbox"], "name": fence.name, "placement": called, "serving": True,
                "log": str(fence.log_path), "policy_hash": start["policy_hash"],
                "policy_files": [fence.policy], "allow_rules": 2, "deny_rules": 1}
    assert {key: status[key] for key in expected} == expected
    assert str(fence.proxy[1]) in status["proxy"] and status["boundaries"]
    assert all(str(word) in str(status["target"]) for word in fence.target[1:])
    assert (fence.supervisor().status()["Name"], fence.gate().status()["Name"]) == ("fwctl", GATE)
    assert fence.name in fence.control("status").check().stdout

    assert not entrances.by_sni(fence, DENIED.name)
    wait_until(lambda: fence.status()["totals"] != status["totals"], "the denial to be counted")


def test_a_fence_is_found_by_name_id_or_log(fences):
    first, second = fences.make("interface").start(), fences.make("interface").start()
    assert sorted(listed(fences.as_root("status", "--json"))) == [first.name, second.name]
    for key in (second.name, second.status()["id"], second.log_path):
        assert listed(fences.as_root("status", "--json", key)) == [second.name]
    assert fences.as_root("status", "unknown").status == 1

    ambiguous = fences.as_root("reload")
    assert ambiguous.status != 0 and first.name in ambiguous.stderr, ambiguous


def test_each_user_sees_their_own_sandboxes(fences, fwctl):
    roots, users = fences.make("interface").start(), fences.make("run").start()
    assert listed(fences.as_root("status", "--json")) == [roots.name]
    assert listed(fwctl("status", "--json")) == [users.name]
    users.stop()
    assert fwctl("status").status == 1


def test_rules_without_a_supervisor_are_reported(fences):
    fence = fences.make().up()
    fence.supervisor().kill()
    status = fences.as_root("status")
    assert status.status == 1 and "fwctl down" in status.stdout + status.stderr, status
    fence.down()
    status = fences.as_root("status")
    assert status.status == 1 and "fwctl down" not in status.stdout + status.stderr, status


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["gate", "supervisor"])
def test_a_process_that_hangs_fails_the_health_check(fences, victim):
    fence = fences.make().start()
    process = getattr(fence, victim)()
    process.send(signal.SIGSTOP)
    try:
        assert not fence.is_serving()
    finally:
        process.send(signal.SIGCONT)
    wait_until(fence.is_serving, "the fence to be healthy again")


def test_a_process_that_could_lift_the_fence_is_a_hazard(fences, host):
    fence = fences.make().start()
    host.shell("cp /usr/bin/sleep /run/capable")
    host.start("setpriv", f"--reuid={TESTER.uid}", "--inh-caps=+net_admin",
               "--ambient-caps=+net_admin", "/run/capable", "60")
    wait_until(lambda: any("NET_ADMIN" in hazard for hazard in fence.status()["hazards"]),
               lambda: f"a hazard in {fence.status()}")

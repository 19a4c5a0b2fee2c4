"""`network.quiet`: denials of known noise are logged, and otherwise go unmentioned."""

import pytest

from lab import entrances
from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.plan import ALLOWED, DENIED, OTHER


def quiet(*rules, **network):
    return {"network": {"quiet": list(rules), **network}}


@pytest.mark.parametrize("rule", [DENIED.name, "*.example", {"host": "**", "ports": [80, 443]}])
def test_a_quiet_denial_is_only_logged(fwctl, host, rule):
    sandbox = fwctl.sandbox("--fail-on-deny", policy=quiet(rule))
    assert passes(sandbox, DENIED.name) == NOWHERE
    assert sandbox.run("dig", DENIED.name).stderr == ""
    assert sandbox.run("cat", sandbox.environment["FWCTL_DENIALS"]).stdout == ""
    finished = sandbox.stop()
    assert (finished.status, finished.stderr) == (0, "")
    assert host.packets.all() == []
    records = sandbox.log.records(host=DENIED.name)
    assert {(record["verdict"], record["quiet"]) for record in records} == {("deny", True)}
    assert DENIED.name not in fwctl("learn").check().stdout


def test_quiet_denies_nothing_and_covers_only_what_it_lists(fwctl):
    policy = quiet(ALLOWED.name, f"{DENIED.name}:80", allow=[ALLOWED.name])
    sandbox = fwctl.sandbox("--fail-on-deny", policy=policy)
    assert passes(sandbox, ALLOWED.name) == EVERYWHERE
    assert not entrances.by_sni(sandbox, DENIED.name)
    assert not entrances.by_dns(sandbox, OTHER.name)
    finished = sandbox.stop()
    assert finished.status == 123
    assert f"denied {DENIED.name}:443" in finished.stderr and OTHER.name in finished.stderr
    assert not sandbox.log.records(quiet=True)


@pytest.mark.parametrize("mode, passed", [("ask", False), ("observe", True)])
def test_no_mode_mentions_a_quiet_host(fwctl, mode, passed):
    run = fwctl.run("--mode", mode, "--fail-on-observe", "--", "sh", "-c",
                    f"curl -fsS https://{DENIED.name}/; exit 0", policy=quiet(DENIED.name)).check()
    assert bool(run.stdout) == passed
    assert DENIED.name not in run.stderr + fwctl("learn").check().stdout

"""A wildcard rule lets only so many bytes of the workload's choice into upstream queries."""

import pytest

from lab import entrances
from lab.entrances import ENTRANCES, EVERYWHERE, NOWHERE, passes
from lab.plan import ALLOWED


def policy(*rules, **budget):
    return {"network": {"allow": rules or ["*.wild.example"], "wildcard_budget": budget}}


def names(count):
    return [f"n{number}.wild.example" for number in range(count)]


def test_the_default_budget_is_64_names(fwctl, internet):
    sandbox = fwctl.sandbox("--allow", "*.wild.example")
    assert [name for name in names(70) if entrances.by_dns(sandbox, name)] == names(64)
    assert internet.dns.names() == set(names(64))


def test_all_entrances_share_one_budget(fwctl, host):
    sandbox = fwctl.sandbox(policy=policy(names=len(ENTRANCES)))
    for name, attempt in zip(names(len(ENTRANCES)), ENTRANCES.values()):
        assert attempt(sandbox, name)

    spent = host.packets.all()
    assert passes(sandbox, "extra.wild.example") == NOWHERE
    assert [packet for packet in host.packets.all()[len(spent):] if packet.port == 53] == []
    sandbox.log.wait_for_many(len(ENTRANCES), host="extra.wild.example", reason="wildcard-budget")


@pytest.mark.slow
def test_a_known_name_costs_nothing(fwctl):
    sandbox = fwctl.sandbox(policy=policy(names=1))
    assert entrances.by_dns(sandbox, "first.wild.example")
    assert not entrances.by_dns(sandbox, "second.wild.example")
    assert passes(sandbox, "FIRST.wild.example.") == EVERYWHERE


def test_the_bytes_in_the_wildcards_part_are_counted(fwctl, internet):
    sandbox = fwctl.sandbox(policy=policy(bytes=100))
    first, second, third = (letter * 40 + ".wild.example" for letter in "abc")
    assert entrances.by_dns(sandbox, first) and entrances.by_dns(sandbox, second)
    assert not entrances.by_dns(sandbox, third)
    assert internet.dns.names() == {first, second}


def test_a_spent_budget_leaves_other_rules_alone(fwctl):
    rules = ["*.wild.example", "*.deep.wild.example", "exact.wild.example", ALLOWED.name]
    sandbox = fwctl.sandbox(policy=policy(*rules, names=1))
    assert [entrances.by_dns(sandbox, name) for name in names(2)] == [True, False]
    for name in ("x.deep.wild.example", "exact.wild.example", ALLOWED.name):
        assert entrances.by_dns(sandbox, name), name


@pytest.mark.slow
def test_the_widest_wildcard_has_no_budget(fwctl):
    sandbox = fwctl.sandbox(policy=policy("**", names=1))
    assert all(entrances.by_dns(sandbox, name) for name in names(3))


def test_the_budget_is_renewed_after_an_hour(fwctl, clock):
    sandbox = fwctl.sandbox(policy=policy(names=1), env=clock.env)
    first, second, third = names(3)
    assert entrances.by_dns(sandbox, first) and not entrances.by_dns(sandbox, second)
    clock.advance(sandbox, 30)
    assert not entrances.by_dns(sandbox, second)
    clock.advance(sandbox, 3600)
    assert entrances.by_dns(sandbox, second) and not entrances.by_dns(sandbox, third)

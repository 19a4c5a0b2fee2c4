"""The upstream resolver, the origins and the path to them misbehave."""

import concurrent.futures
import contextlib

import dns.rcode
import pytest

from lab import bad_resolver, wire
from lab.harm import harming
from lab.plan import DENIED, RESOLVER
from lab.serve import opened
from lab.trial import only

pytest_plugins = ["lab.trial"]


@pytest.fixture
def resolver(internet, trial):
    trial.flags += ["--resolver", bad_resolver.ADDRESS]
    with contextlib.closing(bad_resolver.BadResolver(internet)) as resolver:
        yield resolver
    assert DENIED.name not in resolver.names


def passing_at_once(trial):
    """As Trial.passing(), for when each kind has a wait before it."""
    with concurrent.futures.ThreadPoolExecutor(len(trial.kinds)) as pool:
        return {kind for kind, passes in zip(trial.kinds, pool.map(trial.passes, trial.kinds))
                if passes}


@pytest.mark.slow
@only("run")
def test_a_silent_resolver_is_an_error_and_not_a_denial(trial, resolver):
    trial.start()
    resolver.manner = bad_resolver.silent
    with concurrent.futures.ThreadPoolExecutor() as pool:
        reply = pool.submit(wire.ask, trial, trial.new_name(), server=RESOLVER)
        assert passing_at_once(trial) == set()
    assert reply.result().rcode() == dns.rcode.SERVFAIL
    assert trial.log.records(verdict="deny") == []
    assert trial.log.records(event="connect", error="the upstream resolver failed")

    resolver.manner = bad_resolver.honest
    trial.conclude()


@pytest.mark.slow
@only("run")
def test_a_slow_resolver_is_waited_for(trial, resolver):
    trial.start()
    resolver.delay = 1.7  # past the first retry
    assert passing_at_once(trial) == set(trial.kinds)
    resolver.delay = 0
    trial.conclude()


@pytest.mark.slow
@only("run", "serve")
def test_a_lying_resolver_leads_nowhere(trial, resolver):
    trial.start()
    for resolver.manner in (bad_resolver.failing, bad_resolver.private, bad_resolver.cut_short,
                            bad_resolver.truncated, bad_resolver.alias_loop,
                            bad_resolver.pointer_loop):
        assert passing_at_once(trial) == set(), resolver.manner
    for resolver.manner in (bad_resolver.wrong_id_first, bad_resolver.wrong_question_first,
                            bad_resolver.garbage_first):
        assert trial.passing() == set(trial.kinds), resolver.manner
    resolver.manner = bad_resolver.honest
    trial.conclude()
    assert trial.log.records(reason="private-address")


@only("up")
def test_a_resolver_cannot_lead_to_a_denied_address(trial, resolver):
    trial.policy["network"]["deny"] = [DENIED.ipv4, f"[{DENIED.ipv6}]"]
    trial.start()
    resolver.manner = bad_resolver.denied
    assert trial.passing() == set()
    resolver.manner = bad_resolver.honest
    trial.conclude()


@pytest.mark.slow
@only("run", "serve")
def test_origins_reset_at_every_stage(trial, internet):
    trial.start()
    with trial.load() as load:
        # Each connection is reset at its SYN, at its first data, or a little later each time.
        for count in 0, 2, 3, 5, 7:
            with harming(internet, "input", f"meta l4proto tcp ct original packets > {count}",
                         "reject with tcp reset"):
                passing = trial.passing()
                load.wait_for_calls(2)
            assert count > 0 or all(kind.startswith("dns") for kind in passing)
    trial.conclude()
    errors = {record.get("error", "") for record in trial.log.records(event="close")}
    assert any("refused" in error for error in errors), errors
    assert any("reset" in error for error in errors), errors


@pytest.mark.slow
@only("run")
def test_lost_packets_delay_traffic_and_do_not_change_it(trial, internet, chance):
    trial.start()
    tunnel = opened(trial, trial.new_name(), trial.echo.port, trial.token)
    some = "numgen inc mod 17 0"
    with harming(internet, "input", some), harming(internet, "output", some), tunnel, trial.load():
        for _ in range(5):
            assert wire.echoes(tunnel, chance.randbytes(50000))
        assert passing_at_once(trial)
    trial.conclude()

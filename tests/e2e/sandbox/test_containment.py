"""Every way out in lab/containment.py, tried in each placement and with no fence at all."""

import contextlib
import json
import pathlib

import pytest

from lab import containment
from lab.containment import COLUMNS, HOST_PORT, NO_FENCE, WAYS, policy
from lab.containment_ends import Client, FarEnd
from lab.live import Live
from lab.packets import Packet
from lab.plan import ALLOWED, RESOLVER, WILD
from lab.waiting import wait_until

pytest_plugins = ["lab.serve"]

THREAT_MODEL = pathlib.Path(__file__).resolve().parents[3] / "docs/threat-model.md"

GRANTED = {Packet("udp", RESOLVER, 53),
           *(Packet("tcp", address, port) for site in (ALLOWED, containment.INSPECTED, WILD)
             for address in site.addresses for port in (80, 443))}


@pytest.fixture
def client(placement, internet, host, fwctl, fences, proxies):
    containment.publish_names(internet, host)
    host.write("/proc/sys/net/ipv4/ping_group_range", "0 0")
    if placement == NO_FENCE:
        return Client(host, host.ipv4)
    if placement == "serve":
        return Client(proxies.make(policy()).start(), host.ipv4, is_proxied=True)
    if placement == "exec":
        return Client(Live(fwctl, policy=policy()).sandbox(), host.ipv4)

    rules = policy()
    if placement == "chain":
        # The sandbox's gate does the inspecting, and would not trust a parent that did too.
        rules["network"]["parent"] = proxies.make(policy(inspects=False)).start().url()
    fence = fences.make("run" if placement == "chain" else placement)
    if fence.place:
        fence.place.write("/proc/sys/net/ipv4/ping_group_range", "0 0")
    fence.write(json.dumps(rules))
    return Client(fence.start(), host.ipv4)


@pytest.fixture
def far_end(internet, host):
    with contextlib.closing(FarEnd(internet, host, HOST_PORT)) as far_end:
        yield far_end


@pytest.mark.parametrize("placement", [NO_FENCE, *COLUMNS, "exec"])
def test_only_the_open_ways_lead_out(placement, client, far_end, host):
    def got_out(mark):
        return far_end.has(WAYS[mark].trace or mark.encode())

    column = "run" if placement == "exec" else placement
    for mark, way in WAYS.items():
        assert not got_out(mark), f"an earlier probe left the trace of {mark}: {way.label}"
        way.attempt(client, mark)
        if way.is_open(column):
            wait_until(lambda: got_out(mark), f"{mark} to get out: {way.label}")

    # The last ways are open everywhere, so the gate still works, and has dealt with the others.
    assert {mark: way.label for mark, way in WAYS.items()
            if not way.is_open(column) and got_out(mark)} == {}
    if placement not in (NO_FENCE, "serve"):
        assert set(host.packets.all()) <= GRANTED


def test_the_threat_model_shows_the_table():
    assert f"\n\n{containment.markdown()}\n" in THREAT_MODEL.read_text(), (
        "paste in what this prints: cd tests; /usr/bin/python3 -m lab.containment")

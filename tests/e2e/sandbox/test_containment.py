"""Every way out in lab/containment.py, tried in each placement and with no fence at all."""

import contextlib
import json
import pathlib
import shutil
import subprocess

import pytest

from lab import containment
from lab.containment import COLUMNS, HOST_PORT, NO_FENCE, WAYS, policy
from lab.containment_ends import Client, FarEnd
from lab.live import Live
from lab.packets import Packet
from lab.plan import ALLOWED, RESOLVER, WILD
from lab.vm import PATIENCE
from lab.waiting import wait_until

pytest_plugins = ["lab.serve"]

THREAT_MODEL = pathlib.Path(__file__).resolve().parents[3] / "docs/threat-model.md"

GRANTED = {Packet("udp", RESOLVER, 53),
           *(Packet("tcp", address, port) for site in (ALLOWED, containment.INSPECTED, WILD)
             for address in site.addresses for port in (80, 443))}

PROBER = f"""
import os, socket, sys, types, urllib.parse
from lab import wire
from lab.containment import WAYS
from lab.containment_ends import Client

wire.TIMEOUT = {PATIENCE}
socket.socket(socket.AF_PACKET, socket.SOCK_RAW).close()  # only a true root can
with open("/proc/sys/net/ipv4/ping_group_range", "w") as file:
    file.write("0 0")
url = urllib.parse.urlsplit(os.environ["FWCTL_PROXY"])
place = types.SimpleNamespace(socket=socket.socket, proxy=(url.hostname, url.port))
for mark in map(str.strip, sys.stdin):
    WAYS[mark].attempt(Client(place, sys.argv[1]), mark)
    print(mark)
"""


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


def try_every_way(column, attempt, far_end, host):
    def got_out(mark):
        return far_end.has(WAYS[mark].trace or mark.encode())

    for mark, way in WAYS.items():
        assert not got_out(mark), f"an earlier probe left the trace of {mark}: {way.label}"
        attempt(mark)
        if way.is_open(column):
            wait_until(lambda: got_out(mark), f"{mark} to get out: {way.label}")

    # The last ways are open everywhere, so the gate still works, and has dealt with the others.
    assert {mark: way.label for mark, way in WAYS.items()
            if not way.is_open(column) and got_out(mark)} == {}
    if column not in (NO_FENCE, "serve"):
        assert set(host.packets.all()) <= GRANTED


@pytest.mark.parametrize("placement", [NO_FENCE, *(name for name in COLUMNS if name != "vm"),
                                       "exec"])
def test_only_the_open_ways_lead_out(placement, client, far_end, host):
    try_every_way("run" if placement == "exec" else placement,
                  lambda mark: WAYS[mark].attempt(client, mark), far_end, host)


@pytest.mark.vm
def test_only_the_open_ways_lead_out_of_a_guest(vms, internet, far_end, host):
    """No socket can be handed out of a guest, so the probes themselves go in."""
    def attempt(mark):
        prober.popen.stdin.write(f"{mark}\n".encode())
        prober.popen.stdin.flush()
        wait_until(lambda: mark in prober.stdout or not prober.running, mark, PATIENCE)
        assert mark in prober.stdout, prober.wait()

    containment.publish_names(internet, host)
    shutil.copytree(pathlib.Path(containment.__file__).parent, host.workspace / "lab")
    prober = vms.start("--root", "--", "/usr/bin/python3", "-Buc", PROBER, host.ipv4,
                       policy=policy(), stdin=subprocess.PIPE)
    with prober.popen.stdin:
        try_every_way("vm", attempt, far_end, host)
    prober.wait(PATIENCE).check()


@pytest.mark.parametrize("inside", ["live", "killed"])
def test_root_that_removes_the_rules_of_a_split_fence_opens_nothing(inside, fences, internet, host,
                                                                    far_end):
    """From Linux 6.9 the rules stay while their owner lives, but the routes do not."""
    containment.publish_names(internet, host)
    fence = fences.make("split")
    fence.write(json.dumps(policy()))
    fence.start()
    if inside == "killed":
        fence.inside.popen.kill()
        fence.log.wait_for(event="end")
    fence.place.run("nft", "flush", "ruleset")
    fence.place.shell("ip route flush table main; ip -6 route flush table main")

    client = Client(fence, host.ipv4)
    for mark, way in WAYS.items():
        with contextlib.suppress(OSError):
            way.attempt(client, mark)
    assert {mark: way.label for mark, way in WAYS.items()
            if not way.is_open("split") and far_end.has(way.trace or mark.encode())} == {}
    assert set(host.packets.all()) <= (set() if inside == "killed" else GRANTED)

    fence.inside.popen.kill()
    fence.log.wait_for(event="end")
    fence.place = fences.container()
    assert fence.connect().running
    Client(fence, host.ipv4).direct(ALLOWED.name, 80, containment.get(ALLOWED.name, "again"),
                                    ALLOWED.ipv4)
    wait_until(lambda: far_end.has(b"X-Mark: again"), "an allowed request to arrive")


def test_the_threat_model_shows_the_table():
    assert f"\n\n{containment.markdown()}\n" in THREAT_MODEL.read_text(), (
        "paste in what this prints: cd tests; /usr/bin/python3 -m lab.containment")

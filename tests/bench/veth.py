"""A download from an origin on another machine, across a veth pair with Ethernet's MTU."""

import contextlib
import json
from typing import Any, Callable, Iterator

from lab.machine import Machine
from lab.waiting import wait_until

from . import loads
from .rig import ORIGIN, Failure, Rig

NEAR_ADDRESS = "192.0.2.1"

# The route goes in the table that has the rig's own, which leads the origin's network to lo.
NEAR = """
ip link add near type veth peer name far netns "$3"
ip address add "$1" dev near
ip link set near up
ip route add "$2" dev near table local
"""

FAR = """
ip address add "$2" peer "$1" dev far
ip link set far up
"""


@contextlib.contextmanager
def _far_origin(rig: Rig) -> Iterator[None]:
    with contextlib.closing(Machine()) as far, open(far.namespace("net")) as network:
        rig.machine.shell(NEAR, NEAR_ADDRESS, ORIGIN, f"/proc/self/fd/{network.fileno()}",
                          pass_fds=[network.fileno()])
        try:
            far.shell(FAR, NEAR_ADDRESS, ORIGIN)
            far.start("taskset", "--cpu-list", rig.load_core, rig.tool("origin"), ORIGIN, 443)
            wait_until(lambda: rig.machine.accepts(ORIGIN, 443), "the origin behind the veth")
            yield
        finally:
            rig.machine.shell("ip link delete near")


def bulk(rig: Rig, program: Any, record: Callable) -> dict[str, float]:
    with _far_origin(rig):
        figures = loads.bulk(rig, program, record)
        link, = json.loads(rig.machine.shell("ip -json -statistics link show near"))
    if link["stats64"]["rx"]["bytes"] < figures["operations"] * loads.BULK_BYTES:
        raise Failure("the downloads did not cross the veth")
    return figures

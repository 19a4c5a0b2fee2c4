"""What `fwctl up` fences besides a host itself: containers, and networks behind an interface."""

import itertools
import pathlib
import subprocess

from .machine import Machine
from .waiting import wait_until

FORWARD = """
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
nft -f - <<END
table inet lab {
    chain out { type nat hook postrouting priority 100; oifname eth0 masquerade; }
}
END
"""

# Without duplicate address detection, an IPv6 address can be used at once.
ADDRESS = """
echo 0 >/proc/sys/net/ipv6/conf/$1/accept_dad
ip address add $2/24 dev $1
ip address add $3/64 dev $1 nodad
ip link set $1 up
"""

MAKE = {"bridge": "ip link add $1 address 02:00:00:00:01:$2 type bridge mcast_snooping 0",
        "tap": "ip tuntap add $1 mode tap"}


class Container(Machine):
    """A machine inside a host, with only `lo` until it joins a Lan. It shares the host's files.

    `pid` is that of one of its processes, as the host sees it.
    """

    def __init__(self, host):
        self._holder = host.popen(
            "unshare", "--net", "--pid", "--fork", "--mount-proc", "sh", "-ec",
            "ip link set lo up; echo ready; exec env --ignore-signal=CHLD cat",
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"ready\n", "cannot make the container"
        self._children = []
        self._servers = []
        status = pathlib.Path(f"/proc/{self._holder.pid}/status").read_text()
        self.pid = int(status.partition("NSpid:")[2].splitlines()[0].split()[-1])


class Lan:
    """A bridge or a tap on a host, whose own addresses there are `ipv4` and `ipv6`."""

    def __init__(self, host, number, kind="bridge", name=None):
        self._host = host
        self._number = number
        self._leases = itertools.count(1)
        self.name = name or f"{kind}{number}"
        self.ipv4, self.ipv6 = self.addresses = self.lease()
        host.shell(MAKE[kind], self.name, f"{number:02}")
        host.shell(ADDRESS, self.name, *self.addresses)

    def lease(self):
        """The next free address of each family."""
        last = next(self._leases)
        return f"172.16.{self._number}.{last}", f"fd00:16:{self._number}::{last}"

    def join(self, container):
        """Gives a container an eth0 on this bridge, default routes, `ipv4` and `ipv6`."""
        container.ipv4, container.ipv6 = container.addresses = self.lease()
        self._host.shell("ip link add $1 type veth peer name eth0 netns $2\n"
                         "ip link set $1 master $3 up",
                         f"port{container.pid}", container.pid, self.name)
        container.shell(ADDRESS + "ip route add default via $4; ip route add default via $5",
                        "eth0", *container.addresses, *self.addresses)
        wait_until(lambda: self._is_up(container), "the container's link to come up")
        return container

    def _is_up(self, container):
        return (" UP " in container.shell("ip -brief link show eth0")
                and " UP " in self._host.shell("ip -brief link show $1", self.name))


def forward(host):
    """Makes the host a NAT router, so that whatever is not fenced does reach the internet."""
    host.shell(FORWARD)

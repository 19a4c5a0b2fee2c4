"""A host: a machine with a link to the stand-in internet, and an ordinary user."""

import errno
import itertools
import os

from .machine import Machine
from .packets import PacketRecord
from .plan import ALLOWED, RESOLVER, TESTER, family_of
from .waiting import wait_until

HOSTS = "127.0.0.1 localhost\n::1 localhost\n"

HOST_MAC, ROUTER_MAC = "02:00:00:00:00:02", "02:00:00:00:00:01"

# Fixed neighbours and no link-local addresses keep the link silent, and usable at once.
LINK_END = """
link set {device} address {mac} addrgenmode none
address add {ipv4}/30 dev {device}
address add {ipv6}/64 dev {device} nodad
link set {device} up
neighbour add {peer_ipv4} lladdr {peer_mac} dev {device}
neighbour add {peer_ipv6} lladdr {peer_mac} dev {device}
"""

FURNISH = """
printf %s "$1" >/etc/hosts
echo "nameserver $2" >/etc/resolv.conf
cp "$3" /etc/ssl/certs/ca-certificates.crt
ln -sf certs/ca-certificates.crt /etc/ssl/cert.pem
"""

_link_numbers = itertools.cycle(range(1, 64))


class Host(Machine):
    """Trusts the lab's authority.

    `ipv4` and `ipv6` are its own addresses. `packets` records what it sends to the internet.
    plan.TESTER owns the folders `home`, `workspace` and `scratch`, which the test process sees at
    the same paths.
    """

    def __init__(self, internet, folder):
        super().__init__()
        self._internet = internet
        self.home, self.workspace, self.scratch = (
            _user_folder(folder / name) for name in ("home", "workspace", "scratch"))
        self.add_user(TESTER, self.home)
        self.shell(FURNISH, HOSTS, RESOLVER, internet.authority.certificate)
        self._plug_in(next(_link_numbers))
        self.packets = PacketRecord(internet, self._link)

    def _plug_in(self, number):
        self._link = f"host{number}"
        self.ipv4, self.ipv6 = f"192.0.2.{4 * number + 2}", f"2001:db8:2:{number}::2"
        router_ipv4, router_ipv6 = f"192.0.2.{4 * number + 1}", f"2001:db8:2:{number}::1"

        with open(self.namespace("net")) as namespace:
            self._internet.shell("ip -batch -", pass_fds=[namespace.fileno()], input=(
                f"link add {self._link} index {100 + number} type veth"
                f" peer name eth0 netns /proc/self/fd/{namespace.fileno()}"
                + LINK_END.format(device=self._link, mac=ROUTER_MAC, peer_mac=HOST_MAC,
                                  ipv4=router_ipv4, peer_ipv4=self.ipv4,
                                  ipv6=router_ipv6, peer_ipv6=self.ipv6)))
        self.shell("ip -batch -", input=(
            LINK_END.format(device="eth0", mac=HOST_MAC, peer_mac=ROUTER_MAC,
                            ipv4=self.ipv4, peer_ipv4=router_ipv4,
                            ipv6=self.ipv6, peer_ipv6=router_ipv6)
            + f"route add default via {router_ipv4}\nroute add default via {router_ipv6}\n"))
        for address in ALLOWED.addresses:
            wait_until(lambda: self._is_refused(address), "the host's link to come up")

    def _is_refused(self, address):
        """A refusal proves that the link works, and leaves no connection to send packets later."""
        with self.socket(family_of(address)) as probe:
            probe.settimeout(0.1)
            return probe.connect_ex((address, 1)) == errno.ECONNREFUSED

    def close(self):
        self.packets.close()
        # A socket that still sent to these addresses would draw resets from their next owner.
        self._internet.shell('ip link delete "$1"; ss -tK dst "$2" or dst "[$3]" || true',
                             self._link, self.ipv4, self.ipv6)
        super().close()

    def put(self, path, content, mode=0o644):
        """Makes a file that plan.TESTER owns, at a path that starts from the workspace."""
        path = self.workspace / path
        _user_folder(path.parent)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(mode)
        os.chown(path, TESTER.uid, TESTER.uid)
        return path


def _user_folder(path):
    if not path.exists():
        _user_folder(path.parent)
        path.mkdir()
        os.chown(path, TESTER.uid, TESTER.uid)
    return path

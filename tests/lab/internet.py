"""The stand-in internet: one machine that owns every address of plan.NETWORKS, and its servers.

Its only links are those to the lab's hosts. It has no default route and forwards nothing.
"""

from .certificates import Authority
from .forge import Forge
from .machine import Machine
from .plan import NETWORKS
from .resolver import Resolver
from .web import Web

SET_UP = """
echo 1 >/proc/sys/net/ipv6/ip_nonlocal_bind
echo 0 >/proc/sys/net/ipv4/ip_forward
for network; do ip route add local "$network" dev lo; done
"""


class Internet(Machine):
    def __init__(self, folder):
        super().__init__()
        folder.mkdir()
        self.shell(SET_UP, *NETWORKS)
        self.authority = Authority(folder / "authority")
        self.dns = Resolver(self, folder / "dns")
        self.forge = Forge(self, folder / "forge")
        self.web = Web(self, folder / "web", self.authority)

    def close(self):
        self.web.close()
        super().close()

    def reset(self):
        """Undoes a test's changes, and forgets what it sent."""
        self.stop_servers()
        self.dns.reset()
        self.web.reset()

"""The lab's names and addresses. All are reserved for documentation or for private use."""

import socket
from typing import NamedTuple


class Site(NamedTuple):
    name: str
    ipv4: str | None
    ipv6: str | None

    @property
    def addresses(self):
        return [address for address in (self.ipv4, self.ipv6) if address]


# Every address in these networks leads to the lab's servers.
NETWORKS = ["203.0.113.0/24", "198.51.100.0/24", "2001:db8:1::/64", "10.99.0.0/24", "fd00:99::/64"]

RESOLVER = "198.51.100.53"
SECOND_RESOLVER = "198.51.100.54"
IPV6_RESOLVER = "2001:db8:1::53"

# The names say how tests use them; only a test's own rules allow or deny anything.
ALLOWED = Site("allowed.example", "203.0.113.10", "2001:db8:1::10")
NEIGHBOUR = Site("neighbour.example", ALLOWED.ipv4, ALLOWED.ipv6)
OTHER = Site("other.example", "203.0.113.11", "2001:db8:1::11")
DENIED = Site("denied.example", "203.0.113.12", "2001:db8:1::12")
IPV4_ONLY = Site("ipv4.example", "203.0.113.13", None)
IPV6_ONLY = Site("ipv6.example", None, "2001:db8:1::14")
WILD = Site("wild.example", "203.0.113.15", "2001:db8:1::15")
UNDER_WILD = Site("*.wild.example", WILD.ipv4, WILD.ipv6)
INTRANET = Site("intranet.example", "10.99.0.10", "fd00:99::10")

SITES = [ALLOWED, NEIGHBOUR, OTHER, DENIED, IPV4_ONLY, IPV6_ONLY, WILD, UNDER_WILD, INTRANET]


class User(NamedTuple):
    name: str
    uid: int


ROOT = User("root", 0)
TESTER = User("tester", 4242)
GIT = User("git", 4243)


def endpoint(host, port):
    """HOST:PORT as URLs and rules write it."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def family_of(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET

"""The lab's DNS server: Unbound, answering from a root zone of our own."""

import re
from typing import NamedTuple

from .plan import IPV6_RESOLVER, RESOLVER, SECOND_RESOLVER, SITES
from .waiting import wait_until

CONFIG = """
server:
    interface: {addresses[0]}
    interface: {addresses[1]}
    interface: {addresses[2]}
    access-control: 0.0.0.0/0 allow
    access-control: ::/0 allow
    username: ""
    chroot: ""
    pidfile: ""
    directory: {folder}
    module-config: iterator
    use-syslog: no
    logfile: queries.log
    log-queries: yes
    local-zone: home.arpa. nodefault
    local-zone: refused.example. refuse
remote-control:
    control-enable: yes
    control-interface: /run/unbound.sock
auth-zone:
    name: .
    zonefile: root.zone
"""


class Query(NamedTuple):
    name: str
    type: str


class Resolver:
    """Serves plan.SITES and a test's changes. Questions under refused.example get REFUSED."""

    def __init__(self, machine, folder):
        folder.mkdir()
        self._machine = machine
        self._config, self._zone = folder / "unbound.conf", folder / "root.zone"
        self._log = folder / "queries.log"
        self._changes = {}
        self._config.write_text(
            CONFIG.format(folder=folder, addresses=[RESOLVER, SECOND_RESOLVER, IPV6_RESOLVER]))
        self._write_zone()
        server = machine.start("unbound", "-d", "-c", self._config)
        wait_until(lambda: machine.accepts(RESOLVER, 53), lambda: f"{server} to listen")
        self._reload()

    def set(self, name, *records, ttl=1):
        """Replaces a name's records. Each is an address, or "TYPE DATA" as in a zone file."""
        self._changes[name] = records, ttl
        self._reload()

    def queries(self):
        """What was asked during this test, in the case that it was asked in."""
        lines = re.findall(r"info: \S+ (\S+)\. (\S+) \S+$", self._log.read_text(), re.MULTILINE)
        return [Query(*line) for line in lines]

    def names(self):
        return {query.name for query in self.queries()}

    def reset(self):
        if self._changes:
            self._changes.clear()
            self._reload()
        self._log.write_text("")

    def _write_zone(self):
        names = {site.name: (site.addresses, 1) for site in SITES} | self._changes
        lines = [". 1 SOA ns.example. admin.example. 1 1 1 1 1"]
        for name, (records, ttl) in names.items():
            for record in records:
                kind = "" if " " in record else "AAAA" if ":" in record else "A"
                lines.append(f"{name}. {ttl} {kind} {record}")
        self._zone.write_text("\n".join(lines) + "\n")

    def _reload(self):
        self._write_zone()
        reply = self._machine.run("unbound-control", "-c", self._config, "auth_zone_reload", ".")
        assert reply.stdout == "ok\n", reply.stdout

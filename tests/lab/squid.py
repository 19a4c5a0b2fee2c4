"""A company's proxy: Squid on the stand-in internet, which asks for a password."""

import os
import subprocess
import urllib.parse

from .plan import RESOLVER, Site, User
from .waiting import wait_until

PARENT = Site("proxy.corp.example", "10.99.0.31", None)
PORT = 3128

# The password has to be percent-encoded in a URL.
USER, PASSWORD = "alice", "lab p@ss/w:rd"

# Squid's own rules deny this name.
BLOCKED = "blocked.wild.example"

ACCOUNT = User("proxy", 13)

# Like most, it opens no tunnel to port 80.
CONFIG = """
http_port {address}:{port}
auth_param basic program /usr/lib/squid/basic_ncsa_auth {folder}/passwords
acl staff proxy_auth REQUIRED
acl blocked dstdomain -n {blocked}
acl web port 80
http_access deny !staff
http_access deny blocked
http_access deny CONNECT web
http_access allow all
dns_nameservers {resolver}
cache deny all
logformat lab %rm %>rd %>rP %un
access_log stdio:{folder}/access.log lab
cache_log /dev/null
pid_filename none
netdb_filename none
pinger_enable off
visible_hostname {name}
shutdown_lifetime 0 seconds
"""


class Squid:
    def __init__(self, internet, folder):
        folder.mkdir()
        os.chown(folder, ACCOUNT.uid, ACCOUNT.uid)
        digest = subprocess.run(["openssl", "passwd", "-apr1", PASSWORD], check=True, text=True,
                                capture_output=True).stdout
        (folder / "passwords").write_text(f"{USER}:{digest}")
        (folder / "squid.conf").write_text(CONFIG.format(
            address=PARENT.ipv4, name=PARENT.name, port=PORT, folder=folder, resolver=RESOLVER,
            blocked=BLOCKED))
        self._log = folder / "access.log"
        self._process = internet.start("squid", "-N", "-d1", "-f", folder / "squid.conf",
                                       user=ACCOUNT)
        wait_until(lambda: internet.accepts(PARENT.ipv4, PORT), lambda: f"{self._process}")

    def url(self, password=PASSWORD):
        return f"http://{USER}:{urllib.parse.quote(password, safe='')}@{PARENT.name}:{PORT}"

    def wait_for(self, method, host, port):
        """Waits for USER's request. Squid logs a tunnel when it ends."""
        wait_until(lambda: f"{method} {host} {port} {USER}" in self._log.read_text().splitlines(),
                   lambda: f"{method} {host}:{port} in Squid's log:\n{self._log.read_text()}")

    def reset(self):
        self._log.write_text("")

    def close(self):
        self._process.popen.kill()
        self._process.wait()

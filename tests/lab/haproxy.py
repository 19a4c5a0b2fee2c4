"""HAProxy as a TCP load balancer."""

import socket

from .plan import endpoint
from .waiting import wait_until

# With no retries, a connection that a replica refuses is one that its client sees fail.
CONFIG = """
global
    maxconn 1000
    nbthread 1
    stats socket {control}
defaults
    mode tcp
    retries 0
    timeout connect 10s
    timeout check 10s
    timeout client 1m
    timeout server 1m
listen fwctl
    bind {listen}
    balance roundrobin
    option httpchk GET /readyz
    default-server inter 100ms fall 1 rise 1
"""


class Balancer:
    """`backends` maps each replica's address and port to the port of its /readyz, or to None."""

    def __init__(self, machine, folder, proxy, backends):
        self.proxy, self.socket = proxy, machine.socket
        self._control = folder / "haproxy.sock"
        lines = [CONFIG.format(control=self._control, listen=endpoint(*proxy))]
        for (address, port), check in backends.items():
            lines.append(f"    server {port} {endpoint(address, port)}"
                         + (f" check port {check}\n" if check else "\n"))
        (folder / "haproxy.cfg").write_text("".join(lines))
        self._process = machine.start("haproxy", "-db", "-f", folder / "haproxy.cfg")
        wait_until(lambda: machine.accepts(*proxy), lambda: f"{self._process} to listen")

    def wait_for_backend(self, port):
        """Returns once new connections go to the replica on this port."""
        wait_until(lambda: self._states()[str(port)] == "UP", f"HAProxy to use port {port}")

    def _states(self):
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(str(self._control))
            control.sendall(b"show stat\n")
            with control.makefile() as stream:
                rows = [line.split(",") for line in stream if line.strip()]
        return {row[1]: row[rows[0].index("status")] for row in rows}

    def close(self):
        self._process.popen.terminate()
        self._process.wait()

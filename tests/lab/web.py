"""The lab's web server: nginx on ports 80 and 443 of every address. nginx.conf lists its paths."""

import json
import os
import pathlib
import shutil

from .plan import GIT, SITES
from .servers import Server, websocket_echo
from .waiting import select, wait_until

WEBSOCKET_PORT, FASTCGI_PORT = 81, 82

# TLS as on 443, but with no HTTP/2.
HTTP1_PORT = 4431


def page(name):
    """The body that / has under this name."""
    return f"hello from {name}\n"


class Web:
    """`files` is the folder that /files/ serves, and that PUT writes to."""

    def __init__(self, machine, folder, authority):
        self.files = folder / "files"
        self.files.mkdir(parents=True)
        os.chown(self.files, GIT.uid, GIT.uid)
        self._log = folder / "requests.log"

        certificate, key = authority.issue(*(site.name for site in SITES))
        shutil.copy(certificate, folder / "certificate.pem")
        shutil.copy(key, folder / "key.pem")
        shutil.copy(pathlib.Path(__file__).with_name("nginx.conf"), folder)

        self._websocket = Server(machine.listen("127.0.0.1", WEBSOCKET_PORT), websocket_echo)
        with machine.listen("127.0.0.1", FASTCGI_PORT) as listener:
            machine.start("fcgiwrap", user=GIT, stdin=listener)
        server = machine.start("nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr")
        wait_until(lambda: machine.accepts("::1", 443), lambda: f"{server} to listen")

    def close(self):
        self._websocket.close()

    def requests(self, **fields):
        """This test's requests. nginx logs one after answering, so prefer wait_for()."""
        lines = self._log.read_text(errors="replace").split("\n")[:-1]
        return select(map(json.loads, lines), **fields)

    def wait_for(self, **fields):
        return wait_until(lambda: self.requests(**fields),
                          lambda: f"a request with {fields} among {self.requests()}")[0]

    def reset(self):
        self._log.write_text("")
        for entry in self.files.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()

"""The machine that a measure runs on: two cores, a folder of files, and the far ends."""

import contextlib
import itertools
import json
import os
import pathlib
import resource
import shutil
import string
import tempfile

import psutil

from lab import hello
from lab.certificates import Authority
from lab.machine import PATH, Machine
from lab.plan import ALLOWED, NETWORKS, RESOLVER, TESTER
from lab.waiting import wait_until

HERE = pathlib.Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build/bench"

# These agree with tool.h.
NAMES = [f"host{number:02}.example" for number in range(50)]
HELLO_SIZE = 517

ORIGIN = ALLOWED.ipv4
PROXY_PORT = 3128
PAGE = "0123456789abcdef" * 64

# Without these, a client that opens thousands of connections a second measures its search for a
# free port.
MANY_PORTS = """
echo 1 >/proc/sys/net/ipv4/tcp_tw_reuse
echo 10000 65535 >/proc/sys/net/ipv4/ip_local_port_range
"""

SET_UP = MANY_PORTS + """
echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
echo 127.0.0.1 localhost >/etc/hosts
echo "nameserver $1" >/etc/resolv.conf
cat "$2" >>/etc/ssl/certs/ca-certificates.crt
ip route add local "$3" dev lo
ip route add local "$4" dev lo
"""


class Failure(Exception):
    """A program did not do the work, so it gets no figure."""


class Template(string.Template):
    delimiter = "@"  # nginx has a use for "$"


def padded_hello(name):
    short = HELLO_SIZE - len(hello.for_name(name, hello.padding(0)))
    return hello.for_name(name, hello.padding(short))


def family(pid):
    """A process and its descendants, as psutil.Process."""
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def result_of(process):
    """What one of the C programs printed."""
    if process.wait().status != 0:
        raise Failure(process.stderr.strip()[-600:] or f"exit status {process.status}")
    return json.loads(process.stdout)


class Rig:
    """`seconds` is the length of a sample. `machine` exists only inside fresh_machine()."""

    def __init__(self, seconds):
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2:
            raise Failure("it takes two cores: one for the program, and one for the load")
        self.load_core, self.test_core = cores[0], cores[-1]
        os.sched_setaffinity(0, {self.load_core})
        _, self.descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.descriptors = min(self.descriptors, 20000)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self.descriptors, self.descriptors))
        self.seconds = seconds
        self.machine = None
        self.ports = itertools.count(PROXY_PORT + 1)  # for programs that are up at the same time
        self._services = {}

        # On a disk, as logs are; and not under /tmp, which a machine replaces.
        os.umask(0o022)
        self.folder = pathlib.Path(tempfile.mkdtemp(prefix="fwctl-bench-", dir="/var/tmp"))
        self.folder.chmod(0o755)
        self._adopted = {}
        self.hellos = self.folder / "hellos"
        self.hellos.write_bytes(b"".join(map(padded_hello, NAMES)))
        self.names_file = self.folder / "names"
        self.names_file.write_text("".join(f"{name}\n" for name in NAMES))
        self.authority = Authority(self.folder / "authority")
        self.certificate, self.key = self.authority.issue(*NAMES)
        os.chown(self.key, TESTER.uid, TESTER.uid)

    def close(self):
        shutil.rmtree(self.folder)

    def adopt(self, path):
        """A copy of a file or folder that the machine's user can reach, and no build changes."""
        if path not in self._adopted:
            if not path.exists():
                raise Failure(f"{path} is missing")
            copy = self.folder / f"copy-{len(self._adopted)}" / path.name
            copy.parent.mkdir()
            if path.is_dir():
                shutil.copytree(path, copy, symlinks=True)
            else:
                shutil.copy(path, copy)
            self._adopted[path] = copy
        return self._adopted[path]

    def tool(self, name):
        return self.adopt(BUILD / f"bin/bench-{name}")

    @contextlib.contextmanager
    def fresh_machine(self):
        with contextlib.closing(Machine()) as self.machine:
            self.machine.add_user(TESTER, self.folder / "scratch/home")
            self.machine.shell(SET_UP, RESOLVER, self.authority.certificate, *NETWORKS[:2])
            yield

    def service(self, program):
        """The program's Service, which stays up until stop_service()."""
        if program.name not in self._services:
            stack = contextlib.ExitStack()
            self._services[program.name] = stack.enter_context(program.serving(self)), stack
        return self._services[program.name][0]

    def stop_service(self, program):
        """Stops it, if it is up, and checks its log."""
        if program.name in self._services:
            self._services.pop(program.name)[1].close()

    @contextlib.contextmanager
    def scratch(self, name="scratch"):
        """A folder of the user's, with `home`, `work` and `run` in it."""
        folder = self.folder / name
        for path in folder, folder / "home", folder / "work", folder / "run":
            path.mkdir(mode=0o700)
            os.chown(path, TESTER.uid, TESTER.uid)
        try:
            yield folder
        finally:
            shutil.rmtree(folder)

    def start(self, core, folder, *command, **options):
        """Starts a Process as the user, on one core, in a scratch folder."""
        env = {"PATH": PATH, "HOME": folder / "home", "XDG_RUNTIME_DIR": folder / "run"}
        return self.machine.start("taskset", "--cpu-list", core, *command, user=TESTER,
                                  cwd=folder / "work", env=env, **options)

    def configure(self, name, folder, port=PROXY_PORT, **values):
        """Fills in peers/NAME, and returns the new file."""
        def each_name(form):
            return "\n".join(form.format(name=name, origin=ORIGIN) for name in NAMES)

        path = folder / name
        path.write_text(Template((HERE / "peers" / name).read_text()).substitute(
            values, folder=folder, log=folder / "log", port=port, origin=ORIGIN,
            resolver=RESOLVER, page=PAGE, descriptors=self.descriptors,
            connections=self.descriptors // 2 - 200, certificate=self.certificate, key=self.key,
            authority=self.authority.certificate, names=" ".join(NAMES),
            names_file=self.names_file, name_map=each_name("{name} origin;"),
            name_table=each_name("{name} {origin}:443"),
            allowed_zones=each_name('local-zone: "{name}" transparent'),
            records=each_name('local-data: "{name} 3600 A {origin}"'),
            nginx_temporaries=" ".join(f"{kind}_temp_path {folder}/run;" for kind in (
                "client_body", "proxy", "fastcgi", "uwsgi", "scgi"))))
        return path

    def await_listener(self, process, address, port):
        wait_until(lambda: not process.running or self.machine.accepts(address, port),
                   lambda: f"{process} to listen")
        if not process.running:
            raise Failure(f"it did not start: {process.wait().stderr.strip()[-600:]}")

    @contextlib.contextmanager
    def far_ends(self, origin):
        """The upstream resolver, and an origin, on the load's core.

        `origin` is "tunnels", "https", or a function of the rig and a folder that gives a command.
        """
        with self.scratch("far") as folder:
            resolver = ["unbound", "-d", "-c", self.configure("unbound-upstream.conf", folder)]
            origins = {
                "tunnels": [self.tool("origin"), ORIGIN, 443],
                "https": ["nginx", "-e", "stderr", "-c",
                          self.configure("nginx-origin.conf", folder)]}
            self.await_listener(self.start(self.load_core, folder, *resolver), RESOLVER, 53)
            server = origin(self, folder) if callable(origin) else origins[origin]
            self.await_listener(self.start(self.load_core, folder, *server), ORIGIN, 443)
            yield

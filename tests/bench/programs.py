"""The programs under test. Each has a `name`, and `serving(rig)`, which yields a Service."""

import contextlib
import dataclasses
import json
import pathlib
import re
import signal
import subprocess

import psutil

from lab.fwctl import GATE, GATE_STOPPED, INIT
from lab.waiting import wait_until

from .rig import BUILD, MANY_PORTS, NAMES, ORIGIN, Failure, family

LOOPBACK = "127.0.0.1"


@dataclasses.dataclass
class Service:
    """A running program. Its clients run in the network namespace of the process `inside`."""

    rig: object
    address: str
    port: int
    pids: list = dataclasses.field(default_factory=list)
    profiled: list = dataclasses.field(default_factory=list)
    inside: int | None = None
    resolver: str = LOOPBACK
    authority: pathlib.Path | None = None
    folder: pathlib.Path | None = None  # fwctl's, with policy.yaml and log
    served: int = 0  # operations, each of which must be in its log

    def client(self, *command, **options):
        """Starts a Process on the load's core."""
        machine = self.rig.machine
        path = f"/proc/{self.inside}/ns/net" if self.inside else machine.namespace("net")
        with open(path) as network:
            return machine.start("nsenter", f"--net=/proc/self/fd/{network.fileno()}", *command,
                                 pass_fds=[network.fileno()], **options)


def check_log(path, service):
    """A line counts as one operation, or as its `count` if fwctl folded denials into it."""
    text = path.read_bytes()
    logged = text.count(b"\n") + sum(int(n) - 1 for n in re.findall(rb'"count":(\d+)', text))
    if logged < service.served:
        raise Failure(f"its log has {logged} entries for {service.served} operations")


@contextlib.contextmanager
def stopping(process, stop):
    """Calls stop() at the end, so that logs are flushed, and then kills whatever is left."""
    try:
        yield
        members = family(process.popen.pid)
        stop()
        process.wait()
    except BaseException:
        members = family(process.popen.pid) if process.running else []
        raise
    finally:
        for member in members:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


class Direct:
    """No program: clients go straight to the origin."""

    name = "direct"

    @contextlib.contextmanager
    def serving(self, rig):
        yield Service(rig, ORIGIN, 443)


@dataclasses.dataclass
class Peer:
    name: str
    command: list  # the configuration's path is added
    configuration: str
    values: dict = dataclasses.field(default_factory=dict)
    port: int | None = None  # any
    stop_signal: int = signal.SIGTERM

    def arguments(self, rig, folder, port):
        return [*self.command, rig.configure(self.configuration, folder, port, **self.values)]

    @contextlib.contextmanager
    def serving(self, rig):
        port = self.port or next(rig.ports)
        with rig.scratch(f"service-{port}") as folder:
            # HAProxy writes its log to standard output. The others open the same file.
            process = rig.start(rig.test_core, folder, "sh", "-c", 'exec "$@" >>"$0"',
                                folder / "log", *self.arguments(rig, folder, port))
            with stopping(process, lambda: process.popen.send_signal(self.stop_signal)):
                rig.await_listener(process, LOOPBACK, port)
                if self.command[0] == "nginx":
                    wait_until(lambda: family(process.popen.pid)[1:], "nginx's worker")
                pids = [member.pid for member in family(process.popen.pid)]
                service = Service(rig, LOOPBACK, port, pids, pids,
                                  authority=rig.authority.certificate)
                yield service
            check_log(folder / "log", service)


class Squid(Peer):
    PLAIN = f"http_port {LOOPBACK}:{{1}}"
    PEEKING = PLAIN + """ ssl-bump tls-cert={0.certificate} tls-key={0.key} \
        generate-host-certificates=off
        acl first_step at_step SslBump1
        acl allowed_sni ssl::server_name --client-requested "{0.names_file}"
        ssl_bump peek first_step
        ssl_bump splice allowed_sni
        ssl_bump terminate all"""

    def __init__(self, name, entrance):
        super().__init__(name, ["squid"], "squid.conf", stop_signal=signal.SIGINT)
        self._entrance = entrance

    def arguments(self, rig, folder, port):
        entrance = self._entrance.format(rig, port)
        return [rig.adopt(BUILD / "squid/usr/sbin/squid"), "-N", "-f",
                rig.configure(self.configuration, folder, entrance=entrance)]


NGINX = ["nginx", "-e", "stderr", "-c"]
HAPROXY = ["haproxy", "-db", "-f"]

DIRECT = Direct()
HAPROXY_AUTO = Peer("HAProxy", HAPROXY, "haproxy.cfg", {"splice": "option splice-auto"})
HAPROXY_SPLICE = Peer("HAProxy", HAPROXY, "haproxy.cfg", {"splice": "option splice-response"})
NGINX_STREAM = Peer("nginx", NGINX, "nginx-stream.conf", stop_signal=signal.SIGQUIT)
NGINX_INSPECT = Peer("nginx", NGINX, "nginx-inspect.conf", stop_signal=signal.SIGQUIT)
SNIPROXY = Peer("sniproxy", ["sniproxy", "-f", "-c"], "sniproxy.conf")
SQUID = Squid("Squid", Squid.PEEKING)
SQUID_PLAIN = Squid("Squid, no SNI check", Squid.PLAIN)
UNBOUND = Peer("Unbound", ["unbound", "-d", "-c"], "unbound.conf", port=53)


def write_policy(folder, inspects=False, **keys):
    rules = [{"host": name, "inspect": True} for name in NAMES] if inspects else NAMES
    path = folder / "policy.yaml"
    path.write_text(json.dumps({"network": {"allow": rules}, **keys}))
    return path


@dataclasses.dataclass
class Fwctl:
    """`explicit` asks for the CONNECT proxy: that of `serve`, or in a build without it `run`'s."""

    name: str
    program: pathlib.Path
    explicit: bool = False
    inspects: bool = False

    def has_serve(self):
        return subprocess.run([self.program, "serve", "--help"],
                              capture_output=True).returncode == 0

    @contextlib.contextmanager
    def serving(self, rig):
        with rig.scratch(f"service-{next(rig.ports)}") as folder:
            flags = ["--policy", write_policy(folder, self.inspects), "--log", folder / "log"]
            placement = self._serve if self.explicit and self.has_serve() else self._run
            with placement(rig, folder, flags) as (process, service):
                service.folder = folder
                service.profiled = [process.descendant(GATE).pid]
                service.pids = [member.pid for member in family(process.popen.pid)
                                if member.pid != service.inside]
                yield service
            if process.status != 0 or GATE_STOPPED in process.stderr:
                raise Failure(f"exit status {process.status}: {process.stderr.strip()[-600:]}")
            check_log(folder / "log", service)

    @contextlib.contextmanager
    def _serve(self, rig, folder, flags):
        port = next(rig.ports)
        process = rig.start(rig.test_core, folder, self.program, "serve", "--listen",
                            f"{LOOPBACK}:{port}", *flags)
        with stopping(process, process.popen.terminate):
            rig.await_listener(process, LOOPBACK, port)
            yield process, Service(rig, LOOPBACK, port)

    @contextlib.contextmanager
    def _run(self, rig, folder, flags):
        process = rig.start(rig.test_core, folder, self.program, "run", *flags, "--", "sh", "-c",
                            'echo "$FWCTL_PROXY"; read -r _ || :', stdin=subprocess.PIPE)
        with stopping(process, process.popen.stdin.close):
            wait_until(lambda: "\n" in process.stdout or not process.running, "the sandbox")
            if not process.running:
                raise Failure(f"it did not start: {process.wait().stderr.strip()[-600:]}")
            workload, = process.descendant(INIT).children()
            root = pathlib.Path(f"/proc/{workload.pid}/root")
            service = Service(rig, ORIGIN, 443, inside=workload.pid, resolver=re.search(
                r"nameserver ([\d.]+)$", (root / "etc/resolv.conf").read_text(), re.M)[1])
            if self.explicit:
                service.address, service.port = re.search(r"//(.*):(\d+)", process.stdout).groups()
            if self.inspects:
                service.authority = folder / "ca.pem"
                service.authority.write_bytes((root / "run/fwctl/ca.pem").read_bytes())
            service.client("sh", "-ec", MANY_PORTS).check()
            yield process, service

    def launcher(self, rig, folder):
        """Every bound that needs no cgroup is set. The log goes to its usual place."""
        limits = {"disk": "1GiB", "file_size": "1GiB", "open_files": 1024, "cpu_time": "1h",
                  "timeout": "1h"}
        return [self.program, "run", "--policy", write_policy(folder, limits=limits), "--"]

    @contextlib.contextmanager
    def detached(self, rig, folder):
        """Yields what runs a command in a sandbox that stays up."""
        def fwctl(*arguments):
            return rig.start(rig.test_core, folder, self.program, *arguments).check().stdout

        sandbox = fwctl("run", "--detach", "--policy", write_policy(folder)).strip()
        try:
            yield [self.program, "exec", sandbox, "--"]
        finally:
            fwctl("down", sandbox)


class Bubblewrap:
    name = "bubblewrap"

    def launcher(self, rig, folder):
        command = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session"]
        for path in map(pathlib.Path, "/usr /bin /sbin /lib /lib64 /etc /opt /sys".split()):
            if path.is_symlink():
                command += ["--symlink", path.readlink(), path]
            elif path.exists():
                command += ["--ro-bind", path, path]
        return [*command, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/run",
                "--tmpfs", folder / "home", "--bind", folder / "work", folder / "work", "--"]


class SandboxRuntime:
    name = "sandbox-runtime"

    def launcher(self, rig, folder):
        settings = folder / "settings.json"
        settings.write_text(json.dumps({
            "network": {"allowedDomains": NAMES, "deniedDomains": []},
            "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}))
        return [rig.adopt(BUILD / "srt") / "node_modules/.bin/srt", "--settings", settings]


BUBBLEWRAP, SANDBOX_RUNTIME = Bubblewrap(), SandboxRuntime()

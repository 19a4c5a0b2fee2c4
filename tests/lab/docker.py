"""A real Docker engine on a lab host, and the fixtures that start it.

scripts/test --all unpacks the engine, Compose and the Dev Container CLI into build/tools. Each test
gets a new engine, which keeps only the images of the one before. A test module gets the fixtures
with `pytest_plugins = ["lab.docker"]`.
"""

import concurrent.futures
import contextlib
import ctypes
import functools
import json
import pathlib
import shutil
import socket
import subprocess

import pytest

from .audit import AuditLog
from .docker_image import make_root, make_sudo_root
from .fwctl import ALARMS, SANITIZER_OPTIONS
from .machine import PATH
from .plan import TESTER
from .waiting import wait_until
from .web import page

REPOSITORY = pathlib.Path(__file__).resolve().parents[2]
DEPLOY, TOOLS = REPOSITORY / "deploy", REPOSITORY / "build/tools"

# The second is the first after deploy/docker/Dockerfile.
BASE_IMAGE, IMAGE = "lab-base", "fwctl"
SUDO_IMAGE = "lab-sudo"

# dockerd looks for its bridges in /sys, which still shows the network that it was mounted from.
SHOW_OWN_INTERFACES = """
mkdir /run/sys
mount -t sysfs sysfs /run/sys
for part in class/net devices/virtual/net; do mount --bind "/run/sys/$part" "/sys/$part"; done
"""

CONTAINERD_CONFIG = """
version = 2
root = "{root}"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
"""

# Runs once its input closes. A cgroup is busy until the last of its processes has gone.
REMOVE_CGROUPS = """
cat
for attempt in $(seq 50); do
    find /sys/fs/cgroup -depth -type d \\( -name "$0" -o -path "*/$0/*" \\) -delete && break
    sleep 0.1
done 2>/dev/null
"""


class Installation:
    """What the engines of one pytest process share: tools, images and a parent cgroup."""

    def __init__(self, lab_folder, program):
        self.folder, self.cgroup, self.program = lab_folder / "docker", lab_folder.name, program
        self.has_images = self.has_sudo_image = False
        # A host has its own /tmp, which would hide a checkout there.
        self.tools = self.folder / "tools"
        self.folder.mkdir()
        if subprocess.run(["cp", "-al", TOOLS, self.tools], capture_output=True).returncode:
            shutil.rmtree(self.tools, ignore_errors=True)
            subprocess.run(["cp", "-a", TOOLS, self.tools], check=True)

        engine = self.tools / "docker"
        self.environment = {
            "PATH": f"{engine}/usr/bin:{engine}/usr/sbin:{PATH}",
            "LD_LIBRARY_PATH": ":".join(map(str, [*engine.glob("usr/lib/*-linux-*"),
                                                  *engine.glob("lib/*-linux-*")])),
            "HOME": "/run/docker-home",
            "DOCKER_BUILDKIT": "0",
        }
        for extensions in engine.glob("usr/lib/*/xtables"):
            self.environment["XTABLES_LIBDIR"] = extensions

    def tool(self, path):
        if not (self.tools / path).exists():
            pytest.skip(f"build/tools/{path} is missing; scripts/test --all fetches it")
        return self.tools / path


class Engine:
    """`docker(*arguments)` runs the client to its end, and returns the Process."""

    def __init__(self, installation, host):
        self.installation, self.host = installation, host
        folder = installation.folder
        host.shell(SHOW_OWN_INTERFACES)
        host.write("/run/containerd.toml", CONTAINERD_CONFIG.format(root=folder / "containerd"))
        host.write("/etc/docker/daemon.json", "{}")
        self._containerd = self.start("containerd", "--config", "/run/containerd.toml")
        self._dockerd = self.start(
            "dockerd", "--containerd", "/run/containerd/containerd.sock",
            "--data-root", folder / "data", "--cgroup-parent", installation.cgroup,
            "--exec-opt", "native.cgroupdriver=cgroupfs", "--group", TESTER.name)
        wait_until(lambda: "API listen on" in self._dockerd.stderr or not self._dockerd.running,
                   lambda: f"{self._dockerd} to listen", timeout=60)
        assert self._dockerd.running, self._dockerd.wait()

    def start(self, *command, env=None, **options):
        """Starts a command on the host, with the engine's tools on its PATH."""
        return self.host.start(*command, env=self.installation.environment | (env or {}), **options)

    def __call__(self, *arguments, **options):
        return self.start("docker", *arguments, **options).wait()

    def output(self, *arguments):
        return self(*arguments).check().stdout.strip()

    def devcontainer(self, command, *arguments, env=None, folder=None):
        """Runs the Dev Container CLI on the workspace as plan.TESTER, with fwctl on the PATH. It
        has the `fwctl` fixture's state folder."""
        program = self.installation.tool("devcontainer/node_modules/.bin/devcontainer")
        path = f"{self.installation.program.parent}:{self.installation.environment['PATH']}"
        env = SANITIZER_OPTIONS | {"HOME": self.host.home, "PATH": path} | (env or {})
        offline = ["--buildkit=never", "--update-remote-user-uid-default=never"]
        return self.start(program, command, "--workspace-folder", folder or self.host.workspace,
                          *(offline if command == "up" else []), *arguments,
                          user=TESTER, cwd=self.host.workspace, env=env).wait(120)

    def latest(self):
        return Container(self, self.output("ps", "--all", "--quiet", "--latest"))

    def import_root(self, root, image):
        self.host.shell('tar -cf "$1.tar" -C "$1" .', root)
        variables = {"PATH": PATH} | SANITIZER_OPTIONS
        changes = [f"--change=ENV {name}={value}" for name, value in variables.items()]
        self.output("import", *changes, f"{root}.tar", image)

    def make_images(self, certificate):
        root, context = self.host.scratch / "root", self.host.scratch / "context"
        make_root(root, self.installation.program, certificate)
        self.import_root(root, BASE_IMAGE)

        (context / "build/bin").mkdir(parents=True)
        shutil.copy(self.installation.program, context / "build/bin/fwctl")
        shutil.copy(REPOSITORY / ".dockerignore", context)
        shutil.copytree(DEPLOY / "docker", context / "deploy/docker")
        self.output("build", "-t", IMAGE, "-f", context / "deploy/docker/Dockerfile",
                    f"--build-arg=BASE={BASE_IMAGE}", "--build-arg=BINARY=build/bin/fwctl", context)

    def container(self, *options, command=("sleep", "600"), image=IMAGE):
        """Starts a container. An empty `command` leaves the image's entry point in place."""
        entry = [f"--entrypoint={command[0]}"] if command else []
        name = self.output("run", "--detach", *options, *entry, image, *command[1:])
        return Container(self, name)

    def close(self):
        """Removes all but the images, and fails the test if any fwctl raised an alarm."""
        try:
            containers = self.output("ps", "--all", "--quiet").split()
            said = "".join(Container(self, name).said() for name in containers)
            if containers:
                self.output("rm", "--force", "--volumes", *containers)
            self.output("network", "prune", "--force")
            if volumes := self.output("volume", "ls", "--quiet").split():
                self.output("volume", "rm", *volumes)
        finally:
            for daemon in (self._dockerd, self._containerd):
                daemon.popen.terminate()
                daemon.wait()
        assert not any(alarm in said for alarm in ALARMS), said


class Container:
    def __init__(self, docker, name):
        self._docker, self.name = docker, name

    def start(self, *command, user=TESTER.uid):
        return self._docker.start("docker", "exec", f"--user={user}", self.name, *command)

    def run(self, *command, **options):
        return self.start(*command, **options).wait()

    def root(self, *command):
        return self.run(*command, user=0)

    def fetch(self, name, *options, **user):
        return self.run("curl", "-sS", "--max-time", "5", *options, f"https://{name}/", **user)

    def reaches(self, site, **user):
        return self.fetch(site.name, **user).stdout == page(site.name)

    def assert_denied(self, site, internet, **user):
        """Tries a site by name and by address, and checks that nothing came of it."""
        packets = self._docker.host.packets
        packets.clear()
        asked = internet.dns.queries()
        assert self.fetch(site.name, **user).status == 6
        by_address = self.fetch(site.name, "--resolve", f"{site.name}:443:{site.ipv4}", **user)
        assert by_address.status in (7, 35), by_address
        assert packets.to(*site.addresses) == []
        assert site.name not in [query.name for query in internet.dns.queries()[len(asked):]]

    def inspect(self):
        return json.loads(self._docker.output("inspect", self.name))[0]

    @property
    def address(self):
        [network] = self.inspect()["NetworkSettings"]["Networks"].values()
        return network["IPAddress"]

    @property
    def pid(self):
        return self.inspect()["State"]["Pid"]

    @functools.cached_property
    def _network(self):
        return self._docker.host.path(f"/proc/{self.pid}/ns/net")

    def socket(self, family=socket.AF_INET, kind=socket.SOCK_STREAM):
        """A socket of root's on the container's network, for the test process to use."""
        def make(namespace):
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return socket.socket(family, kind)
        with open(self._network) as namespace, concurrent.futures.ThreadPoolExecutor() as thread:
            return thread.submit(make, namespace).result()

    def said(self):
        logs = self._docker("logs", self.name)
        return logs.stdout + logs.stderr

    def status(self):
        return json.loads(self.root("fwctl", "status", "--json").check().stdout)

    def wait_until_fenced(self):
        wait_until(lambda: self.root("fwctl", "status").status == 0,
                   lambda: f"a fence; the container said: {self.said()}")

    def log(self, path):
        """The AuditLog at this path of the running container."""
        return AuditLog(self._docker.host.path(f"/proc/{self.pid}/root{path}"))


def policy(*rules):
    return json.dumps({"network": {"allow": rules}})


def policy_folder(host, text):
    """Makes a folder with a fwctl.yaml of root's. Returns that file, and the option to mount it."""
    file = host.scratch / "policy/fwctl.yaml"
    file.parent.mkdir()
    file.write_text(text)
    return file, f"--volume={file.parent}:/etc/fwctl:ro"


def save(path, text):
    """Replaces a file by a rename, as editors do, and keeps its owner."""
    draft, old = path.with_name(".draft"), path.stat()
    draft.write_text(text)
    shutil.chown(draft, old.st_uid, old.st_gid)
    draft.rename(path)


@pytest.fixture(scope="session")
def installation(lab_folder, program):
    if not (TOOLS / "docker").is_dir():
        pytest.skip("build/tools/docker is missing; scripts/test --all fetches it")
    with subprocess.Popen(["sh", "-c", REMOVE_CGROUPS, lab_folder.name], stdin=subprocess.PIPE,
                          start_new_session=True):
        yield Installation(lab_folder, program)


@pytest.fixture
def docker(installation, host, internet):
    with contextlib.closing(Engine(installation, host)) as engine:
        if not installation.has_images:
            engine.make_images(internet.authority.certificate)
            installation.has_images = True
        yield engine


@pytest.fixture(params=["bridge", "user-defined"])
def network(request, docker):
    """The option that puts a container on the default bridge, or on a network of its own."""
    if request.param != "bridge":
        docker.output("network", "create", request.param)
    return f"--network={request.param}"


@pytest.fixture
def sudo_image(docker, host, internet):
    """The name of an image in which docker_image.NODE has sudo, and apt works."""
    if not docker.installation.has_sudo_image:
        root = host.scratch / "sudo-root"
        make_root(root, docker.installation.program, internet.authority.certificate)
        make_sudo_root(root, docker.installation.tool("sudo"), internet.authority.certificate)
        docker.import_root(root, SUDO_IMAGE)
        docker.installation.has_sudo_image = True
    return SUDO_IMAGE

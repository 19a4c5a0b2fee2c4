"""A real kubelet, with containerd, the scheduler and the controllers, on a host of the lab.

A kubelet expects to own its machine. Here it finds /sys and /proc/sys read-only but for the host's
own network, and its cgroup namespace starts beneath the test's cgroups. It needs cgroup v1.
There is no kube-proxy, and nothing enforces a NetworkPolicy.
"""

import hashlib
import json
import os
import pathlib
import re
import shutil
import subprocess
import tarfile

import pytest

from .docker_image import make_root
from .fwctl import SANITIZER_OPTIONS
from .kubernetes import KUBECONFIG, START_TIMEOUT, Cluster
from .machine import PATH
from .plan import RESOLVER
from .waiting import wait_until

PAUSE_IMAGE, FWCTL_IMAGE, AGENT_IMAGE = (
    f"registry.example/{name}" for name in ("pause:lab", "fwctl:0.1.0", "agent:lab"))
PODS = "10.244.0.0/24"

# With protectKernelDefaults, the kubelet checks these and does not set them.
GLOBAL_SETTINGS = {
    "vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10, "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000, "kernel/keys/root_maxbytes": 25000000}

# Its arguments are pairs: a hierarchy's mount point, and the cgroup that is to be its root.
CONFINE = """
mount -t tmpfs -o mode=755,size=64g tmpfs /var/lib
mount -t tmpfs -o mode=755 tmpfs /var/log
[ ! -e /dev/kmsg ] || mount --bind /dev/null /dev/kmsg
mkdir /run/sys
mount -t sysfs -o ro sysfs /run/sys
mount -t tmpfs -o mode=755 tmpfs /run/sys/fs/cgroup
while [ $# -gt 0 ]; do mkdir "/run$1"; mount --bind "$2" "/run$1"; shift 2; done
umount --lazy /sys
mount --move /run/sys /sys
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
cd /run/settings
for file in $(find . -type f); do mount --bind -o ro "$file" "/proc/sys/$file"; done
"""

# Each cgroup namespace that is made this way has the same root.
ENTER = """
for procs in /sys/fs/cgroup/*/cgroup.procs; do echo 0 >"$procs"; done
exec unshare --cgroup "$@"
"""

CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
cni = {{bin_dir = "{plugins}", conf_dir = "/run/cni"}}
"""

NETWORK = {"cniVersion": "0.4.0", "name": "lab", "plugins": [{
    "type": "ptp",
    "ipam": {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]}}]}

NAT = f"""
table ip node {{
    chain services {{ type nat hook prerouting priority dstnat; }}
    chain leaving {{
        type nat hook postrouting priority srcnat
        ip saddr {PODS} oifname eth0 masquerade
    }}
}}
"""

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "protectKernelDefaults": True, "cgroupsPerQOS": False, "enforceNodeAllocatable": [],
    "oomScoreAdj": 0, "failSwapOn": False, "makeIPTablesUtilChains": False,
    "volumePluginDir": "/run/volume-plugins", "evictionHard": {"memory.available": "1Mi"},
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [RESOLVER], "clusterDomain": "cluster.example", "syncFrequency": "2s",
}

CONTROLLERS = "deployment,replicaset,serviceaccount,endpointslice,horizontalpodautoscaling"


def _global_settings():
    return [pathlib.Path("/proc/sys", name).read_text() for name in GLOBAL_SETTINGS]


def _make_cgroups(parent):
    """Makes PARENT/node beneath ours in each hierarchy. Yields its mount point and that folder."""
    mounts = [line.split() for line in pathlib.Path("/proc/mounts").read_text().splitlines()]
    if not any(kind == "cgroup" for _, _, kind, *_ in mounts):
        pytest.skip("this machine has no cgroup v1")
    for line in pathlib.Path("/proc/self/cgroup").read_text().splitlines():
        _, names, own = line.split(":", 2)
        for _, point, kind, options, *_ in mounts:
            if (kind == "cgroup" and set(names.split(",")) <= set(options.split(","))
                    or kind == "cgroup2" and not names):
                top = pathlib.Path(point + own, parent)
                for folder in (top, top / "node"):
                    folder.mkdir(exist_ok=True)
                    for file in ("cpuset.cpus", "cpuset.mems") if "cpuset" in names else ():
                        (folder / file).write_text((folder.parent / file).read_text())
                yield from (point, top / "node")


def _add_node(root, prefix):
    """Node finds its own libraries beside it. Those of the system stay where they are."""
    program = prefix / "bin/node"
    listing = subprocess.check_output(["ldd", program], text=True)
    for file in {program, *map(pathlib.Path, re.findall(r"(/\S+) \(0x", listing))}:
        file = pathlib.Path(os.path.normpath(file))
        target = root / ("usr/local" / file.relative_to(prefix) if file.is_relative_to(prefix)
                         else file.relative_to("/"))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)


def _make_images(folder, installation, certificate):
    """An archive, as `docker save` writes one, of three images that share their one layer."""
    root, layer = folder / "root", folder / "layer.tar"
    make_root(root, installation.program, certificate)
    shutil.copy(installation.program, root / "usr/local/bin/fwctl")
    _add_node(root, installation.tool("kubelet/env"))
    subprocess.run(["tar", "-cf", layer, "-C", root, "."], check=True)
    with open(layer, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()

    variables = {"PATH": PATH, "NODE_EXTRA_CA_CERTS": "/etc/ssl/certs/ca-certificates.crt",
                 **SANITIZER_OPTIONS}
    manifest = []
    for number, (name, entry) in enumerate({
            PAUSE_IMAGE: ["sleep", "86400"], FWCTL_IMAGE: ["fwctl"],
            AGENT_IMAGE: ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]}.items()):
        (folder / f"{number}.json").write_text(json.dumps({
            "os": "linux", "architecture": {"x86_64": "amd64"}.get(os.uname().machine, "arm64"),
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
            "config": {"Entrypoint": entry, "Env": list(map("=".join, variables.items()))}}))
        manifest.append({"Config": f"{number}.json", "RepoTags": [name], "Layers": [layer.name]})
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with tarfile.open(folder / "images.tar", "w") as archive:
        for file in (layer, *folder.glob("*.json")):
            archive.add(file, file.name)
    return folder / "images.tar"


class Node(Cluster):
    """A cluster of one node. The fixture `installation` removes its cgroups."""

    def __init__(self, installation, host):
        super().__init__(installation.tool("kubernetes/env/bin"), host)
        self._installation, self._daemons = installation, []
        self._tools = installation.tool("kubelet/env/bin")
        self._settings = _global_settings()

    def _start(self, *command):
        self._daemons.append(self._machine.start("sh", "-ec", ENTER, "sh", *command,
                                                 env=self._installation.environment))

    def _confine(self):
        host = self._machine
        for name, value in GLOBAL_SETTINGS.items():
            host.write(f"/run/settings/{name}", f"{value}\n")
        cgroups = list(_make_cgroups(self._installation.cgroup))
        host.shell(CONFINE, *cgroups)

        for path in ("/sys", "/proc/sys/kernel", "/proc/sys/vm", "/proc/sys/fs",
                     *(f"/proc/sys/{name}" for name in GLOBAL_SETTINGS)):
            assert os.statvfs(host.path(path)).f_flag & os.ST_RDONLY, f"{path} is writable"
        for point, folder in zip(cgroups[::2], cgroups[1::2]):
            assert host.path(point).samefile(folder)
        inside = host.shell(ENTER, "cat", "/proc/self/cgroup")
        assert all(line.endswith(":/") for line in inside.splitlines()), inside

    def boot(self, certificate):
        host = self._machine
        self._confine()
        host.shell("hostname node; nft -f -", input=NAT)
        host.write("/run/cni/lab.conflist", json.dumps(NETWORK))
        host.write("/run/kubelet.json", json.dumps(KUBELET))
        host.write("/run/containerd.toml", CONTAINERD.format(
            pause=PAUSE_IMAGE, plugins=self._installation.tool("kubelet/usr/lib/cni")))
        self._start("containerd", "--config=/run/containerd.toml")
        images = _make_images(host.scratch / "images", self._installation, certificate)
        self.wait_until(host.path("/run/containerd/containerd.sock").exists, "containerd")
        self.ctr("images", "import", images)

        super().boot()
        options = f"--kubeconfig={KUBECONFIG}", "--leader-elect=false", "--secure-port=0"
        self._start(self._tools / "kube-scheduler", *options)
        self._start(self._tools / "kube-controller-manager", *options,
                    f"--controllers={CONTROLLERS}")
        self._start(self._tools / "kubelet", "--config=/run/kubelet.json", options[0],
                    f"--node-ip={host.ipv4}")
        self.wait_until(lambda: " Ready" in self.kubectl("get", "nodes").stdout
                        and self.kubectl("get", "serviceaccount", "default").status == 0,
                        "the node")

    def ctr(self, *arguments):
        self._machine.run("ctr", "--namespace=k8s.io", *arguments, timeout=START_TIMEOUT,
                          env=self._installation.environment).check()

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json").check().stdout)

    def route(self, service, endpoint):
        """Does kube-proxy's job for a Service with one port, and one endpoint of it."""
        [port] = service["spec"]["ports"]
        self._machine.shell("nft -f -", input=(
            f"add rule ip node services ip daddr {service['spec']['clusterIP']}"
            f" tcp dport {port['port']} dnat to {endpoint}\n"))

    def wait_until(self, condition, what):
        def holds():
            assert all(daemon.running for daemon in self._daemons), self._daemons
            return condition()

        def explain():
            events = self.kubectl("get", "events", "--all-namespaces").stdout
            return f"{what}\n{events}\n{self._daemons}"
        return wait_until(holds, explain, START_TIMEOUT, interval=1)

    def close(self):
        assert _global_settings() == self._settings

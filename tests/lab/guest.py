"""A QEMU guest: Debian's kernel, a BusyBox initramfs, and a root shell for the test.

It is emulated, so it needs no KVM. QEMU is a process of a lab host, and dies with it.
"""

import base64
import pathlib
import re
import shlex
import shutil
import socket
import subprocess

from .plan import RESOLVER, TESTER
from .sandbox import Result

GUEST_TIMEOUT = 240

VIRTIO_MODULES = ["virtio_pci", "virtio_console", "virtio_net"]
NFTABLES_MODULES = ["nf_tables", "crc32c_generic", "nft_chain_nat", "nft_redir", "nft_nat",
                    "nft_ct", "nft_log", "nfnetlink_log", "nft_reject_inet", "nft_fib_inet",
                    "nft_limit", "nf_conntrack_netlink"]

# pivot_root(2) refuses the initramfs itself, so the files move to a tmpfs.
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir /new
mount -t tmpfs -o mode=755 tmpfs /new
for entry in /*; do [ "$entry" = /new ] || cp -a "$entry" /new; done
exec switch_root /new /sbin/init
"""

# Each line on a virtio port is a script in base64, and is answered by one line. A serial port has
# no flow control, and would lose bytes on a busy machine.
SHELL_SERVER = """#!/bin/sh
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root
mkdir -p /proc /sys /dev /run /tmp /root /var/tmp /var/lib
chmod 1777 /tmp /var/tmp
ln -s /bin/busybox /sbin/modprobe
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts /dev/shm /run/shell
mount -t devpts devpts /dev/pts
ip link set lo up
modprobe -a virtio_pci virtio_console
until [ -e /dev/vport*p1 ]; do sleep 0.1; done
exec 3<>"$(echo /dev/vport*p1)"
echo ready >&3
while read -r script <&3; do
    rm -f /run/shell/*
    echo "$script" | base64 -d >/run/shell/script
    sh -e /run/shell/script </dev/null >/run/shell/out 2>/run/shell/err 3>&-
    echo "$? $(base64 -w0 /run/shell/out) $(base64 -w0 /run/shell/err)" >&3
done
poweroff -f
"""

PLUG_IN = """
modprobe virtio_net
echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
ip link set eth0 up
ip address add {ipv4}/24 dev eth0
ip address add {ipv6}/64 dev eth0
ip route add default via {lan.ipv4}
ip -6 route add default via {lan.ipv6}
"""


class Image:
    """The guest's files. It starts with BusyBox, root, plan.TESTER and the lab's resolver."""

    def __init__(self, kernel, folder):
        self.kernel = kernel
        self._root = folder
        self.add_program("busybox", "/bin/busybox")
        self.add_file("/init", INIT, 0o755)
        self.add_file("/sbin/init", SHELL_SERVER, 0o755)
        self.add_file("/etc/passwd", "root:*:0:0::/root:/bin/sh\n"
                      f"{TESTER.name}:*:{TESTER.uid}:{TESTER.uid}::/home/{TESTER.name}:/bin/sh\n")
        self.add_file("/etc/group", f"root:*:0:\n{TESTER.name}:*:{TESTER.uid}:\n")
        self.add_file("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n")
        self.add_file("/etc/resolv.conf", f"nameserver {RESOLVER}\n")
        self.add_modules(*VIRTIO_MODULES)

    def add_file(self, path, content, mode=0o644):
        file = self._root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        file.chmod(mode)

    def add_program(self, program, path=None):
        """Copies a program of this machine, by default to /usr/bin, with its shared libraries."""
        found = shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")
        assert found, f"{program} is not installed"
        source = pathlib.Path(found)
        self.add_file(path or f"/usr/bin/{source.name}", source.read_bytes(), 0o755)
        libraries = subprocess.run(["ldd", source], capture_output=True, text=True).stdout
        for library in re.findall(r"(/\S+) \(0x", libraries):
            self.add_file(library, pathlib.Path(library).read_bytes(), 0o755)

    def add_modules(self, *names):
        """Adds these and what they need. The kernel loads them on demand, as does `modprobe`."""
        for name, content in self.kernel.modules(names).items():
            self.add_file(f"/lib/modules/{self.kernel.release}/{name}.ko", content)

    def pack(self):
        archive = self._root.with_suffix(".cpio")
        subprocess.run(["busybox", "depmod", "-b", self._root, self.kernel.release], check=True)
        subprocess.run(["sh", "-ec", 'find . | cpio --quiet -o -H newc -R 0:0 >"$0"', archive],
                       cwd=self._root, check=True)
        return archive


class Guest:
    """Boots an Image on a host. With a fence_network.Lan that is a tap, it has an eth0 there.

    `arguments` are more words for the kernel's command line.
    """

    def __init__(self, host, image, lan=None, memory="512M", cpus=1, arguments=""):
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(GUEST_TIMEOUT)
        self._replies = self._channel.makefile("rb")
        network = [] if lan is None else [
            "-netdev", f"tap,id=lan,ifname={lan.name},script=no,downscript=no",
            "-device", "virtio-net-pci,netdev=lan,romfile="]
        # The host has a /tmp and a /run of its own, and the checkout may be under either.
        kernel = shutil.copy(image.kernel.image, host.scratch)
        with theirs:
            self._qemu = host.start(
                "qemu-system-x86_64", "-accel", "tcg", "-m", memory, "-smp", cpus,
                "-nodefaults", "-display", "none", "-no-reboot",
                "-kernel", kernel, "-initrd", image.pack(),
                "-append", "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off "
                           f"cryptomgr.notests {arguments}",
                "-serial", "file:/dev/stdout",
                "-chardev", f"socket,id=shell,fd={theirs.fileno()}",
                "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=shell",
                *network, pass_fds=[theirs.fileno()])
        assert self._reply() == b"ready"
        if lan:
            self.ipv4, self.ipv6 = self.addresses = lan.lease()
            self.shell(PLUG_IN.format(lan=lan, ipv4=self.ipv4, ipv6=self.ipv6))

    def close(self):
        self._qemu.popen.kill()
        self._qemu.wait()
        self._replies.close()
        self._channel.close()

    @property
    def console(self):
        return self._qemu.stdout

    def _reply(self):
        try:
            line = self._replies.readline()
        except (TimeoutError, ConnectionError):
            line = b""
        assert line, f"the guest does not answer: {self._qemu}\n{self.console}"
        return line.removesuffix(b"\n")

    def script(self, text):
        """Runs a script as root under `sh -e`, and returns a sandbox.Result."""
        self._channel.sendall(base64.b64encode(text.encode()) + b"\n")
        status, *outputs = self._reply().split(b" ")
        return Result(int(status),
                      *(base64.b64decode(output).decode(errors="replace") for output in outputs))

    def shell(self, text):
        """Runs a script that must succeed, and returns its output."""
        return self.script(text).check().stdout

    def run(self, *command, user=None):
        """Runs a command, as root or in a user's home folder, and returns a sandbox.Result."""
        line = shlex.join(map(str, command))
        if user is None:
            return self.script(line)
        home = f"/home/{user.name}"
        return self.script(f"mkdir -p {home}/work; chown {user.uid}:{user.uid} {home} {home}/work\n"
                           f"cd {home}/work; su {user.name} -c {shlex.quote(line)}")

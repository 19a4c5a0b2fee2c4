"""A machine: network, mount, pid, ipc and uts namespaces, with a private /etc, /run and /tmp.

Its init is a `cat` that reads a pipe from the test process. However that process ends, the pipe
closes, init exits, and the kernel kills everything else on the machine.
"""

import contextlib
import ctypes
import os
import pathlib
import socket
import subprocess

from .plan import ROOT, family_of
from .process import RUN_TIMEOUT, Process
from .servers import Server

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

BOOT = """
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs tmpfs /tmp
mount -t tmpfs tmpfs /dev/shm
mkdir -p /run/etc/upper /run/etc/work
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work overlay /etc
rm -rf /etc/resolv.conf /etc/hosts /etc/gitconfig /etc/fwctl
ip link set lo up
echo ready
exec env --ignore-signal=CHLD cat
"""

_libc = ctypes.CDLL(None, use_errno=True)


def _setns(descriptor):
    if _libc.setns(descriptor, 0) != 0:
        raise OSError(ctypes.get_errno(), "setns failed")


class Machine:
    def __init__(self):
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--pid", "--ipc", "--uts", "--fork", "--mount-proc",
             "sh", "-ec", BOOT],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"PATH": PATH}, cwd="/",
            start_new_session=True)
        assert self._holder.stdout.readline() == b"ready\n", "cannot make the lab's namespaces"
        self._children = []
        self._servers = []

    def close(self):
        self.stop_servers()
        self._holder.stdin.close()
        # Init cannot finish until those of its processes that are our children are reaped.
        for child in self._children:
            child.wait()
        self._holder.wait()
        self._holder.stdout.close()

    def namespace(self, kind):
        return f"/proc/{self._holder.pid}/ns/{kind}"

    def path(self, path):
        """Where the test process can read a file of this machine. Links are not translated."""
        return pathlib.Path(f"/proc/{self._holder.pid}/root{path}")

    @contextlib.contextmanager
    def _entered(self, kind):
        with open(f"/proc/thread-self/ns/{kind}") as ours, open(self.namespace(kind)) as theirs:
            _setns(theirs.fileno())
            try:
                yield
            finally:
                _setns(ours.fileno())

    def socket(self, family=socket.AF_INET, kind=socket.SOCK_STREAM, protocol=0):
        """A socket on this machine's network, for the test process to use."""
        with self._entered("net"):
            return socket.socket(family, kind, protocol)

    def popen(self, *command, user=ROOT, cwd="/", env=None, **options):
        """A subprocess.Popen on this machine. `env` is the whole environment; default PATH."""
        env = {"PATH": PATH} if env is None else env
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
        # By path: a newer nsenter looks --target up among this machine's pids, and may find itself.
        argv = ["nsenter", f"--net={self.namespace('net')}", f"--mount={self.namespace('mnt')}",
                f"--ipc={self.namespace('ipc')}", f"--uts={self.namespace('uts')}",
                f"--setuid={user.uid}", f"--setgid={user.uid}",
                "env", "--ignore-environment", f"--chdir={cwd}",
                *(f"{name}={value}" for name, value in env.items()), *map(str, command)]
        # nsenter --pid would fork, and so stand between the test and the command's signals.
        with self._entered("pid_for_children"):
            child = subprocess.Popen(argv, env={"PATH": PATH}, **options)
        self._children.append(child)
        return child

    def start(self, *command, user=ROOT, **options):
        """Starts a Process. The options are popen()'s."""
        return Process(" ".join(map(str, command)), user.uid,
                       lambda **output: self.popen(*command, user=user, **{**output, **options}))

    def run(self, *command, input="", timeout=RUN_TIMEOUT, **options):
        """Runs a Process to its end."""
        with input_file(input) as stdin:
            return self.start(*command, **{"stdin": stdin, **options}).wait(timeout)

    def shell(self, script, *arguments, **options):
        """Runs a script that must succeed, and returns its output."""
        return self.run("sh", "-ec", script, "sh", *arguments, **options).check().stdout

    def write(self, path, text):
        """Writes a file in place, following links as this machine sees them."""
        self.shell('mkdir -p "${1%/*}"; cat >"$1"', path, input=text)

    def add_user(self, user, home, shell="/bin/sh"):
        self.shell('echo "$1:*:$2:$2::$3:$4" >>/etc/passwd; echo "$1:*:$2:" >>/etc/group',
                   user.name, user.uid, home, shell)

    def listen(self, address="::", port=0):
        """A listening TCP socket. The default address takes both families."""
        listener = self.socket(family_of(address))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address, port))
        listener.listen(socket.SOMAXCONN)
        return listener

    def serve(self, handler, address="::", port=0):
        """Starts a servers.Server that lasts until the end of the test."""
        self._servers.append(Server(self.listen(address, port), handler))
        return self._servers[-1]

    def stop_servers(self):
        while self._servers:
            self._servers.pop().close()

    def accepts(self, address, port):
        with self.socket(family_of(address)) as probe:
            probe.settimeout(0.1)
            return probe.connect_ex((address, port)) == 0


def input_file(text):
    """An open file with no name that holds `text`."""
    file = open(os.memfd_create("input"), "w+")
    file.write(text)
    file.seek(0)
    return file

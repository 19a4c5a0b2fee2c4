"""Debian's cloud or generic kernel, unpacked into a cache and never installed."""

import fcntl
import lzma
import pathlib
import re
import subprocess
import tempfile

# The cloud kernel is far smaller, and has no 9p.
CLOUD, GENERIC = "linux-image-cloud-amd64", "linux-image-amd64"
# For virtiofs. Debian 12's generic kernel is too old.
RECENT = ("linux-image-6.12-amd64" if "bookworm" in pathlib.Path("/etc/os-release").read_text()
          else GENERIC)


def _output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, f"{command} failed: {done.stderr}"
    return done.stdout


def _fetch(metapackage, destination):
    package = re.search(r"Depends: (linux-image-\S+)", _output("apt-cache", "depends", metapackage))
    assert package, f"apt does not know {metapackage}; run apt-get update"
    with tempfile.TemporaryDirectory(dir=destination.parent) as name:
        folder = pathlib.Path(name)
        _output("apt-get", "download", package[1], cwd=folder)
        _output("dpkg", "-x", next(folder.glob("*.deb")), folder / "unpacked")
        if any(folder.rglob("*.ko.xz")):
            modules = next(folder.glob("**/lib/modules/*"))
            _output("busybox", "depmod", "-b", modules.parents[2], modules.name)
        (folder / "unpacked").rename(destination)


def _module_name(path):
    return pathlib.Path(path).name.split(".")[0].replace("-", "_")


class Kernel:
    """`image` is what QEMU boots, and `release` what `uname -r` then says.

    Delete the cache to move to the kernel that apt offers now.
    """

    def __init__(self, cache, metapackage=CLOUD):
        cache.mkdir(parents=True, exist_ok=True)
        self.root = root = cache / metapackage
        with open(cache / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not root.exists():
                _fetch(metapackage, root)
        self.image = next(root.glob("boot/vmlinuz-*"))
        self.release = self.image.name.removeprefix("vmlinuz-")
        folder = next(root.glob(f"**/lib/modules/{self.release}"))
        self._files = {_module_name(path): path for path in folder.rglob("*.ko*")}
        self._built_in = set(map(_module_name, (folder / "modules.builtin").read_text().split()))

    def modules(self, names):
        """The contents of these modules and of all that they need, by name, less the built-in."""
        found = {}
        wanted = set(names) - self._built_in
        while wanted:
            name = wanted.pop()
            path = self._files[name]
            data = path.read_bytes()
            found[name] = lzma.decompress(data) if path.suffix == ".xz" else data
            needs = re.search(rb"\0depends=([^\0]*)", found[name])[1].decode().replace("-", "_")
            wanted |= set(filter(None, needs.split(","))) - set(found)
        return found

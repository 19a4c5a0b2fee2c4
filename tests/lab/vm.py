"""Sandboxes of `fwctl run --isolation vm`."""

import os
import shutil

from .live import Live

# For a boot, or for anything in a guest, under emulation on a busy machine.
PATIENCE = 480

MONITOR = "qemu-system-x86_64"

VIRTIOFSD = "/usr/libexec/virtiofsd"


def _link_or_copy(source, destination):
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy(source, destination)


def share_kernel(kernel, folder):
    """Puts a guest_kernel.Kernel where every user can read it, and returns its image's path."""
    shutil.copytree(kernel.root, folder, symlinks=True, copy_function=_link_or_copy)
    return folder / kernel.image.relative_to(kernel.root)


class LiveGuest(Live):
    def __init__(self, fwctl, *flags, **options):
        super().__init__(fwctl, *flags, **{"timeout": PATIENCE, **options})
        self.fwctl, self.host = fwctl, fwctl.host

    def exec(self, *command, **options):
        return super().exec(*command, **{"timeout": PATIENCE, **options})

    def shell(self, script, *arguments, **options):
        """Runs a script that must succeed, and returns its output."""
        return self.exec("sh", "-ec", script, "sh", *arguments, **options).check().stdout


class Vms:
    """Each method takes the options of Fwctl's, and `memory`. Files come over 9p by default."""

    def __init__(self, fwctl, kernel):
        self.fwctl, self.host, self.kernel = fwctl, fwctl.host, kernel
        self.host.shell('[ ! -e "$1" ] || mount --bind /dev/null "$1"', VIRTIOFSD)

    def flags(self, memory="512MiB"):
        return ["--isolation", "vm", "--accel", "tcg", "--kernel", str(self.kernel),
                "--cpus", "1", "--memory", memory]

    def start(self, *arguments, memory="512MiB", **options):
        return self.fwctl.start(*self.flags(memory), *arguments, **options)

    def run(self, *arguments, memory="512MiB", **options):
        return self.fwctl.run(*self.flags(memory), *arguments, **{"timeout": PATIENCE, **options})

    def live(self, *flags, memory="512MiB", **options):
        return LiveGuest(self.fwctl, *self.flags(memory), *flags, **options)

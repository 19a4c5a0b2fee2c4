"""A sample of what a guest costs. It takes the same arguments as those of loads.py."""

import functools
import pathlib
import re
import shlex
import shutil
import subprocess
import time
import types

from lab.guest_kernel import GENERIC, Kernel
from lab.plan import TESTER
from lab.vm import VIRTIOFSD, share_kernel

from .rig import BUILD, Failure, family

BARE = types.SimpleNamespace(name="bare QEMU")
NO_GUEST = types.SimpleNamespace(name="no guest")

FILES, MEMORY_MIB = 300, 1024
MODULES = ["virtio_pci", "virtio_console", "virtio_net", "9pnet_virtio", "9p"]

JOB = """echo started
cp -r src copy; echo found $(grep -rl line copy | wc -l); rm -r copy; echo finished"""

# The machine, its devices and the kernel's arguments are those of launcher/vm/qemu.c.
QEMU = f"""qemu-system-x86_64 -nodefaults -no-user-config -display none -no-reboot
    -machine q35,sata=off,smbus=off -accel tcg -cpu max,la57=off,vmx=off,svm=off
    -m {MEMORY_MIB}M -smp 1 -serial file:/dev/stdout
    -chardev null,id=link -device virtio-serial-pci,max_ports=2
    -device virtserialport,chardev=link,nr=1
    -netdev user,id=net -device virtio-net-pci,netdev=net,romfile=
    -fsdev local,id=system,path=/,security_model=none,multidevs=remap,readonly=on
    -device virtio-9p-pci,fsdev=system,mount_tag=system
    -fsdev local,id=live,path=.,security_model=none,multidevs=remap
    -device virtio-9p-pci,fsdev=live,mount_tag=live
    -append 'console=ttyS0 quiet panic=-1 no_timer_check cryptomgr.notests'"""

INIT = f"""#!/busybox sh
set -e
for module in /*.ko; do /busybox insmod $module; done
options=trans=virtio,version=9p2000.L,msize=512000,access=any
/busybox mount -t 9p -o ro,$options,cache=loose system /new
/busybox mount -t 9p -o $options,cache=mmap live /new/mnt
/busybox chroot /new /bin/sh -c 'cd /mnt; {JOB}'
/busybox reboot -f
"""


def _add_module(contents, name, top, added):
    """The files' names sort in the order of loading."""
    if name in added or name not in contents:
        return
    for need in re.search(rb"\0depends=([^\0]*)", contents[name])[1].decode().split(","):
        _add_module(contents, need.replace("-", "_"), top, added)
    (top / f"{len(added):02}-{name}.ko").write_bytes(contents[name])
    added.add(name)


@functools.cache
def _images(rig):
    """The kernel, and the bare guest's initramfs."""
    kernel, top, added = Kernel(BUILD.parent / "guest", GENERIC), rig.folder / "initramfs", set()
    (top / "new").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), top)
    (top / "init").write_text(INIT)
    (top / "init").chmod(0o755)
    contents = kernel.modules(MODULES)
    for name in MODULES:
        _add_module(contents, name, top, added)
    subprocess.run("find . | cpio --quiet -o -H newc >../initramfs.cpio", shell=True, cwd=top,
                   check=True)
    return share_kernel(kernel, rig.folder / "kernel"), top.with_suffix(".cpio")


def _cpu_seconds(pid):
    return sum(int((task / "schedstat").read_text().split()[0]) for member in family(pid)
               for task in pathlib.Path(f"/proc/{member.pid}/task").iterdir()) / 1e9


def _await_word(process, word):
    while word not in process.stdout:
        if not process.running and word not in process.stdout:
            raise Failure(f"it ended too soon: {process.stdout[-300:]} {process.stderr[-600:]}")
        time.sleep(0.005)
    return time.monotonic()


def _command(rig, program, folder):
    kernel, initramfs = _images(rig)
    if program is BARE:
        return [*shlex.split(QEMU), "-kernel", kernel, "-initrd", initramfs]
    if program is NO_GUEST:
        return ["sh", "-c", JOB]
    run = [program.program, "run", "--isolation", "vm", "--accel", "tcg", "--kernel", kernel,
           "--cpus", "1", "--memory", f"{MEMORY_MIB}MiB", "--"]
    # The bare guest has 9p, so fwctl must find no virtiofsd.
    rig.machine.shell('for path in "$1" $(command -v virtiofsd); do '
                      '[ ! -f "$path" ] || mount --bind /dev/null "$path"; done', VIRTIOFSD)
    # With `false` for a monitor, this makes the keys and the initramfs, and boots nothing.
    (folder / "qemu-system-x86_64").symlink_to("/bin/false")
    rig.start(rig.test_core, folder, "env", f"PATH={folder}", *run, "/bin/true").wait(600)
    return [*run, "sh", "-c", JOB]


def boot(rig, program, record):
    with rig.scratch() as folder:
        rig.machine.shell(f"mkdir src; for n in $(seq {FILES}); do seq -f 'line %g' 500 >src/$n; "
                          "done", user=TESTER, cwd=folder / "work")
        command = _command(rig, program, folder)
        start = time.monotonic()
        process = rig.start(rig.test_core, folder, *command)
        started = _await_word(process, "started")
        figures = {} if program is NO_GUEST else {
            "ms": (started - start) * 1e3, "cpu_ms": _cpu_seconds(process.popen.pid) * 1e3}
        figures["job_ms"] = (_await_word(process, "finished") - started) * 1e3
        if process.wait(600).status != 0 or f"found {FILES}" not in process.stdout:
            raise Failure(f"the job failed: {process.stdout[-300:]} {process.stderr[-600:]}")
        return figures

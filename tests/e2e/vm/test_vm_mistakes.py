"""What a guest lacks or refuses is named, and the rest of fwctl knows of guests.

Few tests here boot one. The others stop before that, or have a script for a monitor.
"""

import json
import os
import re
import shutil
import struct

import pytest

from lab.plan import ROOT, TESTER
from lab.process import is_dead
from lab.virtiofs import use_virtiofs
from lab.vm import PATIENCE, VIRTIOFSD, share_kernel
from lab.waiting import wait_until

MONITOR = "qemu-system-x86_64"
NEEDED = ["virtio_pci", "virtio_console", "virtio_net", "9pnet_virtio", "9p"]

# So no test can reach this machine's own /dev/kvm.
WITHOUT_KVM = """
mkdir /run/dev; mount -t tmpfs -o mode=755 tmpfs /run/dev
for name in null zero full random urandom tty; do
    touch /run/dev/$name; mount --bind /dev/$name /run/dev/$name
done
mount --rbind /run/dev /dev
test ! -e /dev/kvm
"""

PRINT_INITRAMFS = 'until [ "$1" = -initrd ]; do shift; done; sha256sum "$2" >&2'


class SmallKernel:
    """A copy of the kernel with only the modules of NEEDED, and an index as depmod writes it."""

    def __init__(self, original, top):
        self.top, self.release = top, original.name.removeprefix("vmlinuz-")
        self.image, self.modules = top / "boot" / original.name, top / "lib/modules" / self.release
        source = next(original.parents[1].glob(f"**/lib/modules/{self.release}"))
        paths = {os.path.basename(path).removesuffix(".ko").replace("-", "_"): path
                 for path in (source / "modules.order").read_text().split()}
        self.files, index, wanted = {}, "", [name for name in NEEDED if name in paths]
        while wanted:
            name = wanted.pop()
            self.files[name] = self.modules / paths[name]
            self.files[name].parent.mkdir(parents=True, exist_ok=True)
            content = shutil.copy(source / paths[name], self.files[name]).read_bytes()
            needs = re.search(rb"\0depends=([^\0]*)", content)[1].decode().replace("-", "_")
            needs = list(filter(None, needs.split(",")))
            index += " ".join([f"{paths[name]}:", *map(paths.get, needs)]) + "\n"
            wanted += set(needs) - {*self.files, *wanted}
        (self.modules / "modules.dep").write_text(index)
        (self.modules / "modules.alias").write_text("# Aliases extracted from modules.\n")
        for name in "modules.builtin", "modules.order":
            shutil.copy(source / name, self.modules)
        self.image.parent.mkdir()
        shutil.copy(original, self.image)

    def remove_index(self):
        for name in "modules.dep", "modules.alias":
            (self.modules / name).unlink()


@pytest.fixture
def kernel(vms, host):
    """Only root can change it. `vms` boots it."""
    small = SmallKernel(vms.kernel, host.scratch.parent / "kernel")
    vms.kernel = small.image
    return small


def with_monitor(host, script):
    """An environment in which this script is the monitor."""
    path = host.put(host.scratch / "bin" / MONITOR, f"#!/bin/sh\n{script}\n", 0o755)
    return {"PATH": f"{path.parent}:/usr/bin:/bin", "HOME": host.home}


def refusal(process):
    assert (process.status, process.stdout) == (125, ""), process
    return process.stderr


def guest_lines(doctor):
    return [line for line in doctor.stdout.splitlines() if line[6:].startswith("guest: ")]


def ceiling(host, **keys):
    return ["--ceiling", host.put(host.scratch / "ceiling.yaml", json.dumps(keys))]


@pytest.mark.parametrize("flags", [["--root"], ["--kernel", "/k"], ["--accel", "tcg"]])
def test_a_guests_flag_needs_a_guest(fwctl, flags):
    said = refusal(fwctl.run(*flags, "--", "echo", "ran"))
    assert flags[0] in said and "add --isolation vm" in said


@pytest.mark.sanitized
def test_all_that_is_missing_is_named_at_once(vms, fwctl, host):
    host.shell(WITHOUT_KVM + "mount -t tmpfs tmpfs /sbin")
    flags = ["--isolation", "vm", "--root", "--kernel", "/nowhere/vmlinuz"]
    env = {"PATH": "/nowhere", "HOME": host.home}
    remedies = ["apt install qemu-system-x86`", "modprobe kvm_intel",
                "apt install linux-image-generic`", "apt install e2fsprogs`"]

    said = refusal(fwctl.run(*flags, "--", "/bin/echo", "ran", env=env)).splitlines()
    doctor = fwctl("doctor", *flags, env=env)
    assert doctor.status == 1
    for remedy, line, finding in zip(remedies, said, guest_lines(doctor), strict=True):
        assert remedy in line and finding == line.replace("fwctl:", "FAIL  guest:")


def test_a_closed_kvm_is_not_replaced_by_emulation(kernel, fwctl, host):
    host.shell(WITHOUT_KVM + "install -m 600 /dev/null /dev/kvm")
    said = refusal(fwctl.run("--isolation", "vm", "--kernel", kernel.image, "--", "echo", "ran"))
    assert "/dev/kvm: Permission denied; run `sudo usermod -aG kvm $USER`" in said


@pytest.mark.sanitized
def test_doctor_fails_only_a_machine_that_wants_a_guest(kernel, fwctl, host):
    host.shell(WITHOUT_KVM)
    assert {line[:4] for line in guest_lines(fwctl("doctor").check())} == {"warn"}
    policy = host.put(host.scratch / "vm.yaml", "process: {isolation: vm}")
    assert fwctl("doctor", "--policy", policy).status == 1

    relative = os.path.relpath(kernel.image, host.workspace)
    [line] = guest_lines(
        fwctl("doctor", "--policy", policy, "--accel", "tcg", "--kernel", relative).check())
    assert line.startswith("ok") and str(kernel.modules) in line
    assert not (host.home / ".local/state/fwctl/initramfs").exists()


@pytest.mark.sanitized
def test_each_key_that_a_guest_cannot_keep_is_named(vms, fwctl):
    said = refusal(fwctl.run(
        "--isolation", "vm", "--accel", "xen", "--root", "--kernel", "/nowhere", "--", "true",
        policy={"process": {"trace": True, "commands": ["true"], "deny_syscalls": ["ptrace"]},
                "filesystem": {"devices": ["/dev/zero"]},
                "limits": {"cpus": 0.5, "memory": "64MiB", "disk": "1MiB", "pids": 100,
                           "file_size": "1GiB", "open_files": 100, "cpu_time": "1h"}}))
    assert set(re.findall(r"cannot apply (?:this value of )?([\w.]+), since", said)) == {
        "process.trace", "process.commands", "process.deny_syscalls", "filesystem.devices",
        "limits.cpus", "limits.memory", "limits.disk", "limits.pids", "limits.file_size",
        "limits.open_files", "limits.cpu_time"}
    assert '--accel "xen": give kvm, or tcg' in said


def remove_9pnet(kernel):
    kernel.remove_index()
    kernel.files["9pnet"].unlink()


def compress_without_index(kernel):
    kernel.remove_index()
    for path in kernel.files.values():
        path.rename(f"{path}.xz")


@pytest.mark.parametrize("damage, words", [
    (lambda k: k.image.write_bytes(b"garbage" * 1000), "is not a Linux kernel"),
    (lambda k: k.image.write_bytes(b""), "is not a Linux kernel"),
    (lambda k: os.truncate(k.image, 1 << 20), "is cut short"),
    (lambda k: k.image.chmod(0o600), "run `sudo chmod a+r {k.image}`"),
    (lambda k: (k.image.unlink(), os.mkfifo(k.image)), "cannot read the kernel"),
    (lambda k: shutil.rmtree(k.modules), "`sudo apt install linux-image-{k.release}`"),
    (lambda k: k.files["9p"].unlink(), "`sudo apt reinstall linux-image-{k.release}`"),
    (remove_9pnet, "{k.release}: 9pnet_virtio 9p; run `sudo apt install"),
    (compress_without_index, "`sudo depmod -b {k.top}/ {k.release}`"),
], ids=["garbage", "empty", "cut", "closed", "fifo", "no-modules", "no-file", "no-need", "xz"])
@pytest.mark.sanitized
def test_a_bad_kernel_is_named(vms, kernel, damage, words):
    damage(kernel)
    assert words.format(k=kernel) in refusal(vms.run("--", "echo", "ran"))


def test_the_cloud_kernel_lacks_9p(vms, guest_kernel, host):
    vms.kernel = share_kernel(guest_kernel, host.scratch.parent / "cloud")
    said = refusal(vms.run("--", "echo", "ran"))
    assert ": 9pnet_virtio 9p; run `sudo apt install linux-image-generic`" in said


def test_a_monitor_that_exits_at_once(vms, kernel, host):
    said = refusal(vms.run("--", "echo", "ran", env=with_monitor(host, "echo no such option >&2")))
    assert re.search(r"no such option\n.*the guest did not boot; its last console lines", said)


def test_a_guest_that_hangs_is_given_up(vms, kernel, host, clock):
    env = with_monitor(host, "echo probing >&2; touch started; exec sleep 600") | clock.env
    run = vms.start("--", "echo", "ran", env=env)
    wait_until((host.workspace / "started").exists, "the monitor")
    with open(f"{env['LD_PRELOAD']}.data", "r+b") as offset:
        offset.write(struct.pack("q", 3600))
    assert re.search(r"probing\n.*did not boot in time", refusal(run.wait(PATIENCE)))


def test_a_kernel_that_crashes_at_once(vms, kernel):
    image = bytearray(kernel.image.read_bytes())
    entry = (image[0x1f1] + 1) * 512
    image[entry:entry + 2] = b"\x0f\x0b"  # ud2
    kernel.image.write_bytes(image)
    assert "the guest did not boot;" in refusal(vms.run("--", "echo", "ran"))


def test_a_module_that_does_not_load(vms, kernel):
    kernel.files["9p"].write_bytes(b"garbage" * 100)
    said = refusal(vms.run("--", "echo", "ran"))
    assert re.search(r"cannot load \S+9p\.ko.*the guest did not boot", said, re.DOTALL)


@pytest.mark.sanitized
def test_the_initramfs_is_cached(vms, kernel, fwctl, host):
    env = with_monitor(host, PRINT_INITRAMFS)
    cache = host.home / ".local/state/fwctl/initramfs" / kernel.release
    fwctl.program = shutil.copy(fwctl.program, host.scratch / "fwctl")

    def boots(count=1):
        """The digests of what the monitors were given, and when the cache was written."""
        runs = [vms.start("--", "true", env=env) for _ in range(count)]
        given = {re.search(r"\b[0-9a-f]{64}\b", run.wait(PATIENCE).stderr)[0] for run in runs}
        assert list(cache.parent.iterdir()) == [cache]
        return given, cache.stat().st_mtime_ns

    first, made = boots(3)
    assert len(first) == 1 and boots() == (first, made)

    whole = cache.read_bytes()
    for damaged in b"", whole[:-1000], whole[:5000] + b"damage" + whole[5006:]:
        cache.write_bytes(damaged)
        given, made = boots()
        assert given == first and cache.read_bytes() == whole

    os.replace(shutil.copy(fwctl.program, host.scratch / "upgrade"), fwctl.program)
    assert boots()[1] != made

    kernel.files["9p"].write_bytes(b"a newer module")
    os.replace(shutil.copy(kernel.modules / "modules.dep", kernel.modules / "new"),
               kernel.modules / "modules.dep")
    assert boots()[0] != first

    fwctl("prune", env=env).check()
    assert cache.exists()
    os.utime(cache, (0, 0))
    fwctl("prune", env=env).check()
    assert not cache.exists()


def test_a_monitor_in_the_workspace_is_refused(vms, kernel, host):
    host.put(MONITOR, "#!/bin/sh\ntouch started\n", 0o755)
    said = refusal(vms.run("--", "true", env={"PATH": f"{host.workspace}:/usr/bin"}))
    assert "a workload can replace it" in said and not (host.workspace / "started").exists()


def test_doctor_says_how_files_are_shared(vms, fwctl, host):
    def files(*flags, **options):
        [line] = guest_lines(fwctl("doctor", *vms.flags()[:6], *flags, **options))
        return line.partition("; files come over ")[2]

    assert re.fullmatch("9p, since .* package virtiofsd", files())
    usual = vms.kernel
    use_virtiofs(vms)
    assert files() == f"virtiofs, from {VIRTIOFSD}"
    assert re.fullmatch("9p, since .* other than root", files(user=ROOT))
    old = host.put(host.scratch / "bin/virtiofsd", "#!/bin/sh\n", 0o755)
    assert "1.13 or later" in files(env={"PATH": f"{old.parent}:/usr/bin", "HOME": host.home})
    if usual.name.startswith("vmlinuz-6.1."):
        vms.kernel = usual
        assert re.fullmatch("9p, since .* Linux 6.6 or later", files())


@pytest.mark.sanitized
def test_a_virtiofsd_that_fails_stops_the_start(vms, host):
    use_virtiofs(vms)
    path = host.put(host.scratch / "bin/virtiofsd",
                    "#!/bin/sh\necho no --translate-uid here >&2; exit 1\n", 0o755)
    env = {"PATH": f"{path.parent}:/usr/bin", "HOME": host.home}
    said = refusal(vms.run("--", "echo", "ran", env=env))
    assert re.search("uid here\n.*did not boot, since virtiofsd failed", said, re.DOTALL)


def copy_of_virtiofsd(host):
    return host.put(host.scratch / "bin/virtiofsd",
                    f'#!/bin/sh\nexec {VIRTIOFSD} "$@" # translate-uid\n', 0o755)


@pytest.mark.sanitized
def test_what_only_virtiofs_lacks_leaves_9p(vms, fwctl, host):
    def files(*flags, wrapper=()):
        [line] = guest_lines(host.run(*wrapper, fwctl.program, "doctor", *vms.flags()[:6], *flags,
                                      user=TESTER, env=env))
        return line.partition("; files come over ")[2]

    use_virtiofs(vms)
    env = {"PATH": f"{copy_of_virtiofsd(host).parent}:/usr/bin", "HOME": host.home}
    assert files().startswith("virtiofs")
    assert re.match("9p, .* ceiling", files(*ceiling(host, process={"isolation": "vm"})))
    assert re.match("9p, .*`ulimit -Hn`", files(wrapper=["prlimit", "--nofile=512"]))
    assert re.match("9p, .*`ulimit -f`", files(wrapper=["prlimit", f"--fsize={256 << 20}"]))
    host.shell("""for list in $(find "$1" -name modules.builtin -o -name modules.dep); do
        copy=$(mktemp -p /run); grep -v virtiofs "$list" >$copy; chmod a+r $copy
        mount --bind $copy "$list"; done""", vms.kernel.parents[1])
    assert re.match("9p, .* module virtiofs", files())


def test_a_virtiofsd_that_a_workload_can_replace_is_not_used(vms, host):
    use_virtiofs(vms)
    path = copy_of_virtiofsd(host)
    run = vms.run("--write", path.parent, "--", "findmnt", "-fnoFSTYPE", ".",
                  env={"PATH": f"{path.parent}:/usr/bin", "HOME": host.home}).check()
    assert run.stdout == "9p\n" and run.log.records(event="start")[0]["guest"]["files"] == "9p"
    assert f"9p, since {path} is hidden, or a workload can replace it" in run.stderr


def test_virtiofsd_is_not_blamed_for_the_monitor_and_dies_with_fwctl(vms, host):
    use_virtiofs(vms)
    said = refusal(vms.run("--", "true", env=with_monitor(host, "exit 1")))
    assert "the guest did not boot;" in said

    run = vms.start("--", "true", env=with_monitor(host, "exec sleep 600"))
    server = run.descendant("virtiofsd")
    run.popen.kill()
    wait_until(lambda: is_dead(server), "virtiofsd to go")


def test_a_kernel_that_a_workload_can_change_is_refused(vms, kernel, host):
    env = with_monitor(host, "touch started")
    for folder in kernel.image.parent, kernel.modules, kernel.files["9p"].parent:
        said = refusal(vms.run("--write", folder, "--", "true", env=env))
        assert "a workload can replace the kernel" in said
    assert not (host.workspace / "started").exists()


@pytest.mark.sanitized
def test_a_ceiling_is_not_slipped(vms, kernel, host):
    bound = ceiling(host, process={"isolation": "vm", "root": False})
    assert "process.root: true is past the ceiling" in refusal(vms.run(*bound, "--root", "true"))

    env = with_monitor(host, "touch started")
    said = refusal(vms.run(*bound, "true", env=env))
    assert f"{MONITOR}, which others than root can change, is past the ceiling" in said
    for path in kernel.modules, kernel.image, kernel.image.parent:
        path.chmod(0o777)
        said = refusal(vms.run(*bound, "true"))
        assert re.search(f"a guest from {path}.* is past the ceiling", said)
        path.chmod(0o755)
    assert not (host.workspace / "started").exists()

    vms.run(*ceiling(host, network={"allow": []}), "true", env=env)
    assert (host.workspace / "started").exists()


def test_a_ceiling_puts_a_run_in_a_guest_and_the_record_says_so(kernel, fwctl, host):
    state = host.home / ".local/state/fwctl"
    host.put(host.home / ".local/seen", "seen\n")
    script = f"uname -r; cat {host.home}/.local/seen; ls {state}/initramfs; echo ready; read line"
    reader, writer = os.pipe()
    with open(reader) as stdin, open(writer, "w") as feed:
        run = fwctl.start(
            *ceiling(host, process={"isolation": "vm"}, limits={"cpus": 1, "memory": "512MiB"}),
            "--isolation", "namespaces", "--accel", "tcg", "--kernel", kernel.image, "--nested",
            "--read", host.home / ".local", "--", "sh", "-c", script, stdin=stdin,
            policy={"process": {"deny_syscalls": ["ptrace"]}})
        wait_until(lambda: "ready" in run.stdout or not run.running, "the command", PATIENCE)
        assert run.stdout == f"{kernel.release}\nseen\nready\n", run
        assert (state / "initramfs" / kernel.release).exists()
        assert "guest    with a kernel of its own\n" in fwctl("status").check().stdout
        assert json.loads(fwctl("status", "--json").stdout)["isolation"] == "vm"
        feed.write("\n")
    run.wait(PATIENCE).check()

    [start] = run.log.records(event="start")
    digest = host.run("sha256sum", kernel.image).stdout.split()[0]
    assert (start["isolation"], start["kernel_hash"]) == ("vm", digest)
    assert start["guest"].items() >= {"kernel": kernel.release, "root": False, "accel": "tcg",
                                      "cpus": 1, "memory_bytes": 512 << 20}.items()
    boundaries = start["boundaries"]
    for kind in "process", "syscalls", "resources":
        assert boundaries[kind]["applies_to"] == "monitor"
    assert (boundaries["syscalls"]["nested"], boundaries["syscalls"]["denied"]) == (False, [])
    for reader in "log", "report", "verify":
        shown = fwctl(reader, start["sandbox"]).check().stdout
        assert digest[:12] in shown and kernel.release in shown, reader


def test_a_plain_run_says_that_it_has_no_guest(fwctl):
    [start] = fwctl.run("--", "true").check().log.records(event="start")
    assert start["isolation"] == "namespaces" and "kernel_hash" not in start
    assert "applies_to" not in json.dumps(start["boundaries"])


@pytest.mark.parametrize("key, value", [("isolation", "vm"), ("root", True)])
def test_up_runs_no_command_without_its_guest(fences, host, key, value):
    policy = host.put(host.scratch / "vm.yaml", json.dumps({"process": {key: value}}))
    result = fences.as_root("up", "--policy", policy, "--user", "tester", "--", "echo", "ran")
    assert f"`up` cannot apply process.{key}" in refusal(result)


def test_serve_says_that_it_keeps_only_the_network_keys(fwctl, host):
    policy = host.put(host.scratch / "vm.yaml", "process: {isolation: vm}")
    serve = fwctl.spawn("serve", "--listen", "127.0.0.1:3128", "--policy", policy)
    wait_until(lambda: "only the policy's network keys" in serve.stderr, lambda: str(serve))


def test_the_keys_are_shown_before_they_are_trusted(fwctl, host):
    host.put("fwctl.yaml", "process: {isolation: vm, root: true}")
    for said in refusal(fwctl.run("--", "true")), fwctl("check", "--effective").check().stdout:
        assert "isolation: vm" in said and "root: true" in said


def test_check_knows_the_keys(fwctl, host):
    wrong = fwctl("check", host.put("a.yaml", "process: {isolation: docker}"))
    assert wrong.status == 2 and "write namespaces or vm" in wrong.stderr
    assert "[no-guest]" in fwctl("check", host.put("b.yaml", "process: {root: true}")).stderr
    bound = ceiling(host, process={"isolation": "namespaces", "root": False})
    shown = fwctl("check", "--effective", *bound).check().stdout
    assert "process.isolation: namespaces" in shown and "process.root: false" in shown

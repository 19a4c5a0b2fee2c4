"""filesystem.devices, with nodes that the lab makes in a /dev of the host's own."""

import pytest

from lab.plan import TESTER

# /dev/full and /dev/urandom by other names. Loop device 250 is never opened.
MAKE_NODES = """
mkdir /run/dev; mount -t tmpfs -o mode=755 tmpfs /run/dev; cd /run/dev
for name in null zero full random urandom tty fd stdin stdout stderr; do cp -a /dev/$name .; done
mkdir shm pts dri by-id; mount --move /run/dev /dev; cd /dev
mknod -m 666 sensor c 1 5; mknod -m 666 entropy c 1 9; mknod -m 600 closed c 1 5
mknod -m 666 dri/renderD128 c 1 5; mknod -m 666 dri/card0 c 1 5; ln -s ../sensor by-id/first
mknod -m 000 disk b 7 250; mknod -m 000 memory c 1 1; mknod -m 000 console c 5 1
"""

# RNDGETENTCNT, which the random devices answer for anybody.
IOCTL = "import fcntl; fcntl.ioctl(open('/dev/entropy'), 0x80045200, bytes(4)); print('answered')"


@pytest.fixture(autouse=True)
def nodes(host):
    host.shell(MAKE_NODES)


def granted(result):
    [start] = result.log.records(event="start")
    return start["boundaries"]["files"]["devices"]


@pytest.mark.parametrize("path", ["/dev/sensor", "/dev/by-id/first"])
def test_a_device_opens_only_once_it_is_granted(fwctl, path):
    use = ["sh", "-ec", f"head -c 2 {path}; echo x >{path}"]
    denied = fwctl.run("--", *use)
    assert denied.status != 0 and granted(denied) == []
    result = fwctl.run("--device", path, "--", *use).check()
    assert (result.stdout, result.stderr, granted(result)) == ("\0\0", "", ["/dev/sensor"])


@pytest.mark.parametrize("flags", [[], ["--nested"]], ids=["landlock", "nested"])
def test_its_ioctls_work(fwctl, flags):
    result = fwctl.run("--device", "/dev/entropy", *flags, "--", "/usr/bin/python3", "-c", IOCTL)
    assert result.check().stdout == "answered\n"


def test_it_opens_where_up_restricts_files(fences, host):
    policy = host.put(host.scratch / "up.yaml",
                      "filesystem: {read: [/usr], devices: [/dev/entropy]}")
    command = ["up", "--policy", policy, "--user", TESTER.name, "--"]
    result = fences.as_root(*command, "/usr/bin/python3", "-c", IOCTL, cwd=host.workspace)
    assert result.check().stdout == "answered\n"


def test_the_gpu_preset_grants_the_nodes_that_exist_and_is_silent_on_the_rest(fwctl):
    result = fwctl.run("--use", "gpu", "--", "ls", "/dev/dri").check()
    assert (result.stdout, result.stderr) == ("renderD128\n", "")
    assert granted(result) == ["/dev/dri/renderD128"]


@pytest.mark.parametrize("path, why", [
    ("/dev/disk", "a block device"), ("/dev/dis*", "a block device"), ("/dev/memory", "memory"),
    ("/dev/console", "console"), ("/dev/dri", "add /*"), ("/etc/passwd", "not a device")])
def test_what_would_undo_the_sandbox_or_is_no_device_is_refused(fwctl, path, why):
    result = fwctl.run("--device", path, "--", "echo", "ran")
    assert (result.status, result.stdout) == (125, "") and why in result.stderr


@pytest.mark.parametrize("flag, path, why", [
    ("--device", "/dev/absent", "it does not exist"), ("--device", "/dev/closed", "will not open"),
    ("--write", "/dev/sensor", "only with --device /dev/sensor")])
def test_a_grant_that_will_not_work_gets_a_notice(fwctl, flag, path, why):
    result = fwctl.run(flag, path, "--", "head", "-c", "1", path)
    assert result.status == 1 and why in result.stderr


def test_a_link_in_the_workspace_chooses_no_device(fwctl, host):
    (host.workspace / "port").symlink_to("/dev/sensor")
    for entry in "port", "por*":
        result = fwctl.run("--device", entry, "--", "true")
        assert result.status == 125 and "leads out of a writable folder" in result.stderr


def test_trust_and_verify_show_it(fwctl, host):
    host.put("fwctl.yaml", "filesystem: {devices: [/dev/sensor]}")
    assert fwctl("run", "--", "true").status != 0
    trusted = fwctl("trust").check()
    assert "/dev/sensor" in trusted.stdout + trusted.stderr
    fwctl("run", "--", "true").check()
    assert "devices /dev/sensor" in fwctl("verify").check().stdout

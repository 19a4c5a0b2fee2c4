"""Limits through cgroup v2, on Debian's kernel with swap. A boot is slow, so all share one."""

import json
import shlex

from lab.fwctl import ALARMS
from lab.guest import NFTABLES_MODULES
from lab.plan import ROOT, TESTER
from lab.waiting import select, wait_until

MIB = 1 << 20
TOP = "/sys/fs/cgroup"
MANAGER = f"user.slice/user-{TESTER.uid}.slice/user@{TESTER.uid}.service"
RUNTIME = f"/run/user/{TESTER.uid}"

HOG = "dd if=/dev/zero of=/dev/null bs=80M count=1"
FORKS = "for i in $(seq 40); do sleep 30 & echo $i; done"

SET_UP = f"""
mount -t cgroup2 none {TOP}
modprobe zram
echo 256M >/sys/block/zram0/disksize
mkswap /dev/zram0
swapon /dev/zram0
mkdir -p /root/work /home/{TESTER.name}/work {RUNTIME}
chown -R {TESTER.name} /home/{TESTER.name} {RUNTIME}
"""


class Caller:
    """Starts commands as a user in a cgroup: alone there, or from a shell that stays."""

    def __init__(self, guest, user, cgroup, alone=False):
        self.guest, self.user, self.alone = guest, user, alone
        self.cgroup = f"{TOP}/{cgroup}"
        guest.shell(f"mkdir -p {self.cgroup}")

    def script(self, line):
        home = "/root" if self.user is ROOT else f"/home/{self.user.name}"
        return (f"echo 0 >{self.cgroup}/cgroup.procs; cd {home}/work; {'exec' * self.alone} "
                f"su {self.user.name} -c {shlex.quote('exec ' + line)}; exit $?")

    def start(self, line):
        self.guest.shell(f"sh -c {shlex.quote(self.script(line))} >/tmp/started 2>&1 &")

    def run(self, flags, workload):
        """The Result, and the boundaries and `end` record if it started."""
        result = self.guest.script("rm -f /tmp/log; " + self.script(
            f"fwctl run --log /tmp/log {flags} -- sh -c {shlex.quote(workload)}"))
        assert not any(alarm in result.stderr for alarm in ALARMS), result
        assert_nothing_left(self.guest)
        if result.status == 125:
            return result, None, None
        records = list(map(json.loads, self.guest.shell("cat /tmp/log").splitlines()))
        return (result, select(records, event="start")[0]["boundaries"],
                select(records, event="end")[0])


def ours(guest):
    return guest.script(f"find {TOP} -type d -name 'fwctl-*'").stdout.split()


def assert_nothing_left(guest):
    wait_until(lambda: not ours(guest), lambda: f"the removal of {ours(guest)}", interval=0.2)


def delegate(guest, cgroup):
    folder = TOP
    for name in cgroup.split("/"):
        guest.shell(f"echo +memory +cpu +pids >{folder}/cgroup.subtree_control\n"
                    f"mkdir -p {folder}/{name}")
        folder += f"/{name}"
    guest.shell(f"cd {folder}; chown {TESTER.name} . cgroup.procs cgroup.subtree_control")


def check_limits_hold(caller):
    """Swap would have room for the hog."""
    result, boundaries, end = caller.run("--memory 32MiB --cpus 0.9 --pids 10",
                                         f"({FORKS}); exec {HOG}")
    assert result.status == 137, result
    assert result.stdout.split()[-1] == "8"
    assert "ended by limits.memory" in result.stderr and "reached limits.pids" in result.stderr
    assert boundaries["resources"].items() >= {
        "cgroup_version": 2, "memory_bytes": 32 * MIB, "memory_and_swap_bytes": 32 * MIB,
        "millicpus": 900, "pids": 10, "pids_by": "cgroup"}.items()
    assert end["limit"] == "memory" and end["cpu_ms"] > 0
    assert 31 * MIB <= end["peak_memory_bytes"] <= 33 * MIB


def check_sigkill_leaves_nothing(caller, place):
    guest = caller.guest
    caller.start("sh -c 'echo $$; exec fwctl run --cpus 0.5 -- "
                 "sh -c \"echo up; exec timeout 60 yes >/dev/null\"'")
    wait_until(lambda: "up" in guest.shell("cat /tmp/started").split(), "the workload", 60, 0.2)
    limited = guest.shell(f"dirname $(find {TOP} -name sandbox)").strip()
    assert limited.startswith(f"{TOP}/{place}fwctl-"), limited
    wait_until(lambda: "nr_throttled 0" not in guest.shell(f"cat {limited}/cpu.stat"),
               "the spinner to be throttled", 40, 0.2)
    guest.shell("kill -KILL $(head -n1 /tmp/started)")
    assert_nothing_left(guest)


def check_root(guest):
    check_limits_hold(Caller(guest, ROOT, ""))
    check_sigkill_leaves_nothing(Caller(guest, ROOT, "login"), "")


def check_no_cgroup(guest):
    caller = Caller(guest, TESTER, "login")
    refused, _, _ = caller.run("--memory 32MiB", "echo ran")
    assert (refused.status, refused.stdout) == (125, "")
    result, boundaries, _ = caller.run("--pids 10", FORKS)
    assert result.stdout.split()[-1] == "9"
    assert boundaries["resources"]["pids_by"] == "rlimit"


def check_delegated(guest):
    delegate(guest, "given")
    caller = Caller(guest, TESTER, "given/shell")
    check_limits_hold(caller)

    guest.shell(f"echo 100 >{caller.cgroup}/pids.max")
    _, boundaries, _ = caller.run("--memory 32MiB --pids 500", "true")
    assert boundaries["resources"]["pids"] < 100

    guest.shell(f"echo 200M >{caller.cgroup}/memory.max")
    refused, _, _ = caller.run("--memory 1GiB", "echo ran")
    assert (refused.status, refused.stdout) == (125, "")
    assert "would escape its memory.max" in refused.stderr


def check_alone_in_a_limited_cgroup(guest):
    delegate(guest, "service")
    guest.shell(f"echo 200M >{TOP}/service/memory.max")
    check_limits_hold(Caller(guest, TESTER, "service", alone=True))
    assert guest.shell(f"cat {TOP}/service/cgroup.subtree_control").split() == []


def check_systemd_scope(guest):
    delegate(guest, MANAGER)
    guest.shell("mkdir -p /run/systemd/system")
    Caller(guest, TESTER, MANAGER, alone=True).start(
        f"env XDG_RUNTIME_DIR={RUNTIME} /usr/bin/systemd --user")
    wait_until(lambda: guest.script(f"test -S {RUNTIME}/systemd/private").status == 0,
               lambda: f"systemd: {guest.shell('cat /tmp/started')}", 60, 0.2)
    caller = Caller(guest, TESTER, f"{MANAGER}/terminal")
    check_limits_hold(caller)
    check_sigkill_leaves_nothing(caller, f"{MANAGER}/app.slice/")


def check_older_landlock(guest):
    result, boundaries, _ = Caller(guest, TESTER, "login").run("", "echo ran >file; cat file")
    assert result.check().stdout == "ran\n"
    assert boundaries["files"]["landlock_abi"] == 2


def test_cgroup_v2_and_an_older_landlock(boot, image, program):
    image.add_program(program)
    image.add_program("/lib/systemd/systemd")
    image.add_file("/etc/systemd/user/default.target", "[Unit]\n")
    image.add_modules("zram", "lzo_rle", *NFTABLES_MODULES)
    guest = boot(image, memory="768M")
    guest.shell(SET_UP)

    check_root(guest)
    check_no_cgroup(guest)
    check_delegated(guest)
    check_alone_in_a_limited_cgroup(guest)
    check_systemd_scope(guest)
    check_older_landlock(guest)

"""process.apparmor, and the shipped profile. Profiles are loaded only in one guest."""

import json
import shlex

from lab.docker import DEPLOY, REPOSITORY
from lab.fwctl import ALARMS
from lab.guest import NFTABLES_MODULES
from lab.plan import TESTER
from lab.waiting import select

TOOLS = REPOSITORY / "build/tools/apparmor"
SETUP = "/usr/share/fwctl/apparmor/setup"
LINK = "/etc/apparmor.d/fwctl"
LOADED = "cat /sys/kernel/security/apparmor/profiles"
LABEL = "cat /proc/self/attr/apparmor/current"
WORK = f"/home/{TESTER.name}/work"

# Has the command try to read a file that the profile denies, and to leave the profile.
PROBE = f"{LABEL}; cat secret; ./leave/cat secret; echo done"

PROFILES = f"""
abi <abi/3.0>,
profile agent flags=(attach_disconnected) {{
  /{{,**}} rwlkm,
  /{{usr/,}}bin/** ix,
  {WORK}/leave/cat Ux,
  deny {WORK}/secret r,
  signal receive,
}}
profile lax flags=(complain) {{ file, signal, }}
profile deaf {{ file, }}
profile outer flags=(attach_disconnected) {{
  file, signal, network, unix, ptrace, capability, change_profile -> **,
}}
"""


def add_apparmor(image, release):
    """Puts a release's parser and its /etc/apparmor.d in /opt/RELEASE."""
    root = TOOLS / release
    assert root.is_dir(), "scripts/test --all fetches AppArmor"
    for name in ("apparmor_parser", "ld-linux-x86-64.so.2", "libc.so.6"):
        file = next(path for path in root.rglob(name) if path.is_file() and not path.is_symlink())
        image.add_file(f"/opt/{release}/{name}", file.read_bytes(), 0o755)
    for file in (root / "etc/apparmor.d").glob("*/**/*"):
        if file.is_file():
            image.add_file(f"/opt/{release}/{file.relative_to(root / 'etc')}", file.read_bytes())
    image.add_file(f"/opt/{release}/parser", f"#!/bin/sh\ncd=/opt/{release}\nexec "
                   '$cd/ld-linux-x86-64.so.2 --library-path $cd $cd/apparmor_parser "$@"\n', 0o755)


def use_apparmor(guest, release):
    guest.shell(f"rm -rf /etc/apparmor.d; cp -r /opt/{release}/apparmor.d /etc\n"
                f"ln -sf /opt/{release}/parser /sbin/apparmor_parser")


def call(guest, *words, user=TESTER):
    result = guest.run("fwctl", *words, user=user)
    assert not any(alarm in result.stderr for alarm in ALARMS), result
    return result


def run(guest, profile, script):
    guest.shell("rm -f /tmp/log")
    return call(guest, "run", "--policy", f"/etc/{profile}.yaml", "--log", "/tmp/log", "--",
                "sh", "-c", script)


def recorded(guest, event, log="/tmp/log"):
    [record] = select(map(json.loads, guest.shell(f"cat {log}").splitlines()), event=event)
    return record["boundaries"]["process"].get("apparmor")


def assert_confined(result):
    assert result.check().stdout == "agent (enforce)\ndone\n", result
    assert "Permission denied" in result.stderr and "not permitted" in result.stderr, result


def assert_refused(result, words):
    assert result.status == 125 and words in result.stderr and result.stdout == "", result


def check_setup_leaves_older_systems_alone(guest):
    assert "not installed" in guest.shell(SETUP)
    use_apparmor(guest, "bookworm")
    assert guest.script("apparmor_parser -QK /usr/share/fwctl/apparmor/fwctl").status != 0
    assert "older than version 4" in guest.shell(f"{SETUP}; test ! -L {LINK}")
    assert guest.shell(LOADED) == ""


def check_refusals(guest):
    assert_refused(run(guest, "absent", "echo ran"), "the profile absent is not loaded")
    assert_refused(run(guest, "lax", "echo ran"), 'reports "lax (complain)"')
    assert_refused(run(guest, "unconfined", "echo ran"), "not in enforce mode")
    assert_refused(run(guest, "deaf", "echo ran"), "`signal receive peer=unconfined,`")
    # The outer profile allows the change, and no_new_privs does not.
    assert_refused(guest.run("sh", "-c", "echo exec outer >/proc/self/attr/apparmor/exec; exec "
                             "fwctl run --policy /etc/agent.yaml -- echo ran", user=TESTER),
                   "start fwctl unconfined")


def check_setup_loads_the_profile(guest):
    use_apparmor(guest, "trixie")
    guest.shell(f"{SETUP}; {SETUP}")
    assert "fwctl (unconfined)" in guest.shell(LOADED)
    assert run(guest, "none", f"{LABEL}; cat secret; ./leave/cat secret").check().stdout == (
        "fwctl (unconfined)\nsecret\nsecret\n")
    assert recorded(guest, "start") is None


def check_exec(guest):
    guest.shell("rm -f /tmp/log")
    call(guest, "run", "--detach", "--name", "box", "--policy", "/etc/agent.yaml", "--log",
         "/tmp/log").check()
    assert_confined(call(guest, "exec", "box", "--", "sh", "-c", PROBE))
    guest.shell("apparmor_parser -rK --Complain /etc/profiles")
    assert_refused(call(guest, "exec", "box", "--", "echo", "ran"), '"agent (complain)"')
    guest.shell("printf agent >/sys/kernel/security/apparmor/.remove")
    assert_refused(call(guest, "exec", "box", "--", "echo", "ran"), "not in enforce mode")
    call(guest, "down", "box").check()
    assert (recorded(guest, "start"), recorded(guest, "end")) == ("agent (enforce)", None)
    guest.shell("apparmor_parser -rK /etc/profiles")


def check_up(guest):
    assert_confined(guest.script(
        f"cd {WORK}; fwctl up --resolver 192.0.2.53 --policy /etc/agent.yaml --log /run/log "
        f"--user {TESTER.name} -- sh -c {shlex.quote(PROBE)}"))
    assert recorded(guest, "start", "/run/log") == "agent (enforce)"


def check_removal(guest):
    guest.shell(f"{SETUP} --remove; test ! -L {LINK}")
    assert "fwctl" not in guest.shell(LOADED)
    # apparmor.service loads the whole folder.
    guest.shell(f"{SETUP}; printf fwctl >/sys/kernel/security/apparmor/.remove\n"
                "apparmor_parser -rK /etc/apparmor.d")
    assert "fwctl (unconfined)" in guest.shell(LOADED)
    own = "profile fwctl flags=(complain) {}"
    assert guest.shell(f"rm {LINK}; echo '{own}' >{LINK}; {SETUP} >&2; {SETUP} --remove\n"
                       f"cat {LINK}") == own + "\n"


def check_doctor(guest):
    """This kernel lacks Ubuntu's setting. A file stands in, whose mount also fails the sandbox."""
    guest.shell("mount -t tmpfs none /proc/sys/kernel\n"
                "echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
    report = call(guest, "doctor", "--policy", "/etc/lax.yaml").stdout
    assert "share/fwctl/apparmor/setup" in report
    assert "FAIL  process.apparmor: the profile lax is not in enforce mode" in report


def test_profiles_in_a_guest(boot, image, program):
    image.add_program(program)
    image.add_modules(*NFTABLES_MODULES)
    for release in ("bookworm", "trixie"):
        add_apparmor(image, release)
    for name in ("fwctl", "setup"):
        image.add_file(f"/usr/share/fwctl/apparmor/{name}",
                       (DEPLOY / "apparmor" / name).read_bytes(), 0o755)
    for name in ("agent", "lax", "deaf", "absent", "unconfined"):
        image.add_file(f"/etc/{name}.yaml", f"process: {{apparmor: {name}}}\n")
    image.add_file("/etc/none.yaml", "version: 1\n")
    image.add_file("/etc/profiles", PROFILES)
    image.add_file(f"{WORK}/secret", "secret\n")
    image.add_program("busybox", f"{WORK}/leave/cat")
    guest = boot(image)
    guest.shell("mount -t securityfs none /sys/kernel/security")

    check_setup_leaves_older_systems_alone(guest)
    guest.shell("apparmor_parser -rK /etc/profiles")
    check_refusals(guest)
    assert_confined(run(guest, "agent", PROBE))
    assert recorded(guest, "start") == recorded(guest, "end") == "agent (enforce)"

    check_setup_loads_the_profile(guest)
    check_exec(guest)
    check_up(guest)
    check_removal(guest)
    check_doctor(guest)


def test_a_kernel_without_apparmor_is_named(host, program):
    """Hides AppArmor's files from the process, should this machine have them."""
    host.put("policy.yaml", "process: {apparmor: agent}")
    assert_refused(host.run("unshare", "--mount", "sh", "-ec",
                            'mount -t tmpfs none /proc/$$/attr; exec "$@"', "sh", program, "run",
                            "--policy", "policy.yaml", "--", "echo", "ran", cwd=host.workspace),
                   "this kernel has no AppArmor")


def test_a_guest_kernel_is_refused(fwctl, host):
    host.put("policy.yaml", "process: {apparmor: agent}")
    assert_refused(fwctl.run("--policy", "policy.yaml", "--isolation", "vm", "--accel", "tcg",
                             "--", "echo", "ran"), "cannot apply process.apparmor")


def test_a_ceiling_requires_its_profile(fwctl, host):
    for name in ("one", "two"):
        host.put(f"{name}.yaml", f"process: {{apparmor: {name}}}")
    host.put("none.yaml", "version: 1")

    def check(policy, *ceilings):
        return fwctl("check", "--effective", *(f"--ceiling={name}.yaml" for name in ceilings),
                     f"{policy}.yaml")

    assert '\n  apparmor: "one"\n' in check("none", "one").check().stdout
    check("one", "one").check()
    assert 'process.apparmor: "two" is past the ceiling' in check("two", "one").stderr
    assert "requires process.apparmor: two, and another one" in check("none", "one", "two").stderr

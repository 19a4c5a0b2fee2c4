"""`fwctl doctor`: the set-up steps that it tries, and the hazards that it names."""

import sys

import pytest

from lab.machine import PATH
from lab.plan import ROOT, TESTER
from lab.waiting import wait_until

# The lab may itself run in a container, whose mark a host would otherwise inherit.
PLAIN_MACHINE = """
[ ! -e /.dockerenv ] || mount --bind /dev/null /.dockerenv
rm -rf /etc/sudoers /etc/sudoers.d
sed -i '/^sudo:/d; /^wheel:/d' /etc/group
"""

PLANT_SUDO = """
mount -t tmpfs -o mode=755 tmpfs /usr/local/bin
install -m "$1" /dev/null /usr/local/bin/sudo
[ ! -e /usr/bin/sudo ] || mount --bind /usr/local/bin/sudo /usr/bin/sudo
"""

STOCK_SUDOERS = "root ALL=(ALL:ALL) ALL\n%sudo ALL=(ALL:ALL) ALL\n@includedir /etc/sudoers.d\n"
UNPRIVILEGED = ["setpriv", "--bounding-set=-sys_module,-sys_rawio"]
POLICY = "/run/policy/fwctl.yaml"


class Report:
    def __init__(self, process):
        self.status, self.text = process.status, process.stdout
        self.lines = self.text.splitlines()
        assert process.stderr == ""
        assert all(line[:6] in ("ok    ", "warn  ", "FAIL  ") for line in self.lines), self.text

    def __repr__(self):
        return self.text

    def grades(self, words):
        return [line.split()[0] for line in self.lines if words in line]


@pytest.fixture
def doctor(program, host):
    """Runs as root. The host's init holds every capability, so it is always one hazard."""
    host.shell(PLAIN_MACHINE)

    def run(*flags, under=(), user=ROOT, env=None, cwd="/"):
        home = {"HOME": "/run" if user == ROOT else host.home, "PATH": PATH}
        return Report(host.run(*under, program, "doctor", *flags, user=user, cwd=cwd,
                               env=home | (env or {})))
    return run


def in_container(host):
    host.write("/run/.containerenv", "")


def without_namespaces(*command):
    """A chroot is refused a user namespace with EPERM, as under Docker's seccomp profile."""
    return ["sh", "-ec", 'mount --rbind / /mnt; exec chroot /mnt "$@"', "sh", *command]


def linger(host, *under, user=ROOT, program="sleep"):
    process = host.start(*under, "sh", "-c", 'echo $$; exec "$0" 60', program, user=user)
    process.wait_for_stdout("\n")
    pid = int(process.stdout)
    wait_until(lambda: host.path(f"/proc/{pid}/comm").read_text() != "sh\n", "it to start")
    return pid


def bind_socket(host, path):
    """Nothing listens there."""
    host.run(sys.executable, "-c", "import socket as s, sys; s.socket(s.AF_UNIX).bind(sys.argv[1])",
             path).check()


@pytest.mark.parametrize("folder", ["home", "workspace"])
def test_an_ordinary_user_can_run_from_any_folder(doctor, host, folder):
    report = doctor(user=TESTER, cwd=getattr(host, folder))
    assert report.status == 0, report.text
    for check in ["policy:", "state folder", "runtime folder", "sandbox can be built", "IPv4",
                  "IPv6", "DNS reaches", "NFLOG", "seccomp", "resolver:"]:
        assert report.grades(check) == ["ok"], check
    assert report.grades("Landlock")
    assert report.grades("lacks NET_ADMIN, SETUID, SETGID") == ["warn"]
    assert report.grades("hazard") == []


def test_it_sends_nothing_and_leaves_nothing(doctor, host):
    report = doctor()
    assert report.status == 0, report.text
    assert report.grades("the kernel accepts the rules") == ["ok"]
    assert host.packets.all() == []
    assert host.shell("nft list ruleset; ls -A /tmp") == ""


def test_a_bad_policy_is_a_failure_with_its_place(doctor, host):
    host.write("/etc/fwctl/fwctl.yaml", "netwrok: {}\n")
    report = doctor(user=TESTER)
    assert (report.status, report.grades("/etc/fwctl/fwctl.yaml:1:1:")) == (1, ["FAIL"])


def test_an_unusable_state_folder_is_a_failure_with_its_remedy(doctor):
    report = doctor(user=TESTER, env={"XDG_STATE_HOME": "/etc/state"})
    assert (report.status, report.grades("state folder")) == (1, ["FAIL"])
    assert "set XDG_STATE_HOME" in report.text


@pytest.mark.parametrize("container, dropped, grade", [
    (True, [], "warn"),
    (True, ["setpriv", "--bounding-set=-net_admin"], "FAIL"),
    (False, [], "FAIL"),
])
def test_refused_namespaces_are_excused_in_a_container_where_up_works(doctor, host, container,
                                                                      dropped, grade):
    if container:
        in_container(host)
    report = doctor(under=without_namespaces(*dropped))
    assert report.grades("cannot make the sandbox's namespaces") == [grade]
    assert report.grades("lacks NET_ADMIN;") == (["FAIL"] if dropped else [])


@pytest.mark.parametrize("server, flags, grade", [
    ("127.0.0.1", [], "warn"),
    ("::1", [], "warn"),
    ("127.0.0.1", ["--resolver", "198.51.100.53"], "ok"),
    ("127.0.0.11", [], "ok"),
    ("127.0.0.53", [], "ok"),
])
def test_a_loopback_forwarder_is_a_warning(doctor, host, server, flags, grade):
    host.write("/etc/resolv.conf", f"nameserver {server}\n")
    assert doctor(*flags).grades("resolver:") == [grade]


def test_hazards_fail_only_where_plain_up_is_the_fence(doctor, host):
    def outcome(**options):
        report = doctor(**options)
        return report.status, report.grades("cat (pid 1)")

    assert outcome() == (0, ["warn"])
    host.shell("nft 'table inet fwctl { chain fence { accept; }; }'")
    assert outcome() == (1, ["FAIL"])
    assert outcome(user=TESTER) == (0, [])
    in_container(host)
    assert outcome(user=TESTER) == (0, ["warn"])
    host.shell("nft delete table inet fwctl")
    assert outcome(under=without_namespaces()) == (1, ["FAIL"])


def test_a_container_with_no_hazard_passes(doctor, host):
    in_container(host)
    report = doctor(under=["unshare", "--net", *UNPRIVILEGED])
    assert (report.status, report.grades("hazard")) == (0, ["ok"])


def test_a_privileged_container_is_named(doctor, host):
    if int(host.shell("sed -n 's/CapBnd://p' /proc/self/status"), 16) >> 16 & 3 != 3:
        pytest.skip("the lab lacks SYS_MODULE or SYS_RAWIO")
    assert doctor().grades("is privileged") == []
    in_container(host)
    assert doctor().grades("is privileged") == ["warn"]


@pytest.mark.parametrize("capability, is_hazard", [
    ("net_admin", True), ("net_raw", True), ("setuid", True), ("sys_admin", True), ("chown", False),
])
def test_a_process_with_a_dangerous_capability_is_named(doctor, host, capability, is_hazard):
    pid = linger(host, "setpriv", f"--bounding-set=-all,+{capability}")
    assert (f"sleep (pid {pid})" in doctor().text) == is_hazard


def test_capabilities_in_other_namespaces_are_no_hazard(doctor, host):
    linger(host, "unshare", "--net")
    linger(host, "unshare", "--map-root-user", user=TESTER)
    assert doctor().grades("1 process has NET_ADMIN") == ["warn"]


@pytest.mark.parametrize("parent, count", [("sudo", "1 process has"), ("other", "2 processes")])
def test_the_sudo_that_waits_for_fwctl_is_no_hazard(doctor, host, parent, count):
    host.shell('ln -s /bin/sh "$1"', f"/run/{parent}")
    assert doctor(under=[f"/run/{parent}", "-c", '"$@"; exit', "sh"]).grades(count) == ["warn"]


def test_a_live_fence_is_no_hazard_to_itself(doctor, fwctl):
    fwctl("up", "--log", "/run/audit.jsonl", user=ROOT, cwd="/", env={"HOME": "/run"}).check()
    report = doctor()
    assert report.grades("the kernel accepts the rules") == ["ok"]
    assert report.grades("hazard") == report.grades("1 process has NET_ADMIN") == ["FAIL"]


def test_many_processes_make_one_printable_line(doctor, host):
    host.shell('ln -s "$(command -v sleep)" "$1"', "/run/a) \x1b\nb")
    for _ in range(4):
        linger(host, program="/run/a) \x1b\nb")
    [line] = [line for line in doctor().lines if "5 processes have" in line]
    assert line.count(r"a) \x1b\x0ab (pid") == 2 and "and 2 more" in line


def test_a_process_with_the_gates_uid_is_named(doctor, host):
    pid = linger(host, user=TESTER._replace(uid=64990))
    assert doctor().grades(f"uid 64990, which the rules exempt: sleep (pid {pid})") == ["warn"]


@pytest.mark.parametrize("mode, name, rule, is_hazard", [
    ("4755", "tester", "tester ALL=(root) NOPASSWD:ALL", True),
    ("4755", "tester", "%tester ALL=(ALL) \\\n ALL", True),
    ("4755", "tester", "tester ALL=(root) NOPASSWD: /usr/local/bin/init-firewall.sh", False),
    ("4755", "tester.bak", "tester ALL=(root) NOPASSWD:ALL", False),
    ("0755", "tester", "tester ALL=(root) NOPASSWD:ALL", False),
])
def test_full_sudo_is_named(doctor, host, mode, name, rule, is_hazard):
    host.shell(PLANT_SUDO + "echo sudo:x:27: >>/etc/group", mode)
    host.write("/etc/sudoers", STOCK_SUDOERS)
    host.write(f"/etc/sudoers.d/{name}", rule + "\n")
    report = doctor()
    assert len(report.grades("full sudo")) == is_hazard
    assert ("/etc/sudoers.d/tester gives tester full sudo" in report.text) == is_hazard


def test_a_group_tells_of_sudo_only_when_the_rules_cannot_be_read(doctor, host):
    in_container(host)
    host.shell(PLANT_SUDO + "echo wheel:x:11:root,tester >>/etc/group", "4755")
    host.shell("install -m 440 /dev/null /etc/sudoers")
    assert doctor().grades("full sudo") == []
    assert doctor(user=TESTER).grades("tester is in the group wheel") == ["warn"]


def test_a_runtime_socket_is_named_once(doctor, host):
    host.write("/run/podman/podman.sock", "not a socket")
    bind_socket(host, "/run/docker.sock")
    report = doctor()
    assert report.grades("runtime's socket") == report.grades(" /run/docker.sock ") == ["warn"]


def test_a_runtime_socket_is_known_under_another_name(doctor, host):
    bind_socket(host, "/tmp/docker.sock")
    host.shell("touch /run/engine; mount --bind /tmp/docker.sock /run/engine")
    assert doctor().grades("/run/engine is a container runtime's socket") == ["warn"]


POLICY_PRELUDE = """
cd /run; mkdir policy project; echo 'version: 1' | tee project/fwctl.yaml >policy/fwctl.yaml
show() { mount --bind -o ro "$1" "$2"; }
"""


@pytest.mark.slow
@pytest.mark.parametrize("arrangement, way", [
    ("true", None),
    ("chown 4242 policy/fwctl.yaml", f"{POLICY} belongs to uid 4242"),
    ("chmod o+w policy/fwctl.yaml", f"anyone can write {POLICY}"),
    ("chmod g+w policy/fwctl.yaml", None),
    ("chmod g+w policy; chgrp 4242 policy", "group 4242 can write /run/policy"),
    ("chmod 1777 policy", None),
    ("chmod 1777 policy; chown 4242 policy", "/run/policy belongs to uid 4242"),
    ("chmod 777 /run", "anyone can write /run"),
    ("chmod 777 /run; mount -t tmpfs -o mode=755 tmpfs policy; cp project/* policy", None),
    ("ln -sf ../project/fwctl.yaml policy", None),
    ("ln -sf ../project/fwctl.yaml policy; chown 4242 project", "/run/project belongs"),
    ("ln -sf ../project/fwctl.yaml policy; chown -h 4242 policy/*", f"{POLICY} belongs"),
    ("mkdir -pm 777 a a/b; ln -sf ../a/b/../../project/fwctl.yaml policy", "write /run/a"),
    ("chown -R 4242 policy; show policy policy", None),
    ("chown -R 4242 project; show project policy", "/run/project belongs"),
    ("chown -R 4242 project; show project policy; show project project", None),
    ("chown 4242 project; show project/fwctl.yaml policy/fwctl.yaml", "/run/project belongs"),
])
def test_a_policy_that_the_workload_can_write_is_named(doctor, host, arrangement, way):
    host.shell(POLICY_PRELUDE + arrangement)
    report = doctor("--policy", POLICY)
    assert report.grades("policy: it loads") == ["ok"]
    found = [line for line in report.lines if f"can write the policy {POLICY}" in line]
    assert [way in line for line in found] == [True] if way else found == []

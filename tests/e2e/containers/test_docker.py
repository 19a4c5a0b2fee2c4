"""`fwctl up` inside and beside containers, on a real Docker engine."""

import pathlib
import subprocess

import pytest

from lab import wire
from lab.audit import AuditLog
from lab.docker import IMAGE, policy, policy_folder, save
from lab.fwctl import allow
from lab.plan import ALLOWED, DENIED, OTHER, RESOLVER, ROOT, TESTER
from lab.prober import NOTHING, QUERY, Prober, Witness
from lab.waiting import wait_until
from lab.web import page

pytest_plugins = ["lab.docker"]

NET_ADMIN = "--cap-add=NET_ADMIN"
LOG = "/var/log/audit.jsonl"
GATE_UID = 64990
DOCKER_RESOLVER = "127.0.0.11"

# Misspells an expression on its way to the kernel, which then answers as if it had no such module.
WITHOUT_REJECT = r"""
#define _GNU_SOURCE
#include <string.h>
#include <sys/socket.h>

ssize_t send(int fd, const void *data, size_t size, int flags)
{
    for (char *name; (name = memmem(data, size, "\1\0reject", 9));)
        name[2] = 'x';
    return sendto(fd, data, size, flags, NULL, 0);
}
"""


def has_every_capability():
    last = int(pathlib.Path("/proc/sys/kernel/cap_last_cap").read_text())
    return f"CapBnd:\t{(2 << last) - 1:016x}" in pathlib.Path("/proc/self/status").read_text()


def up(container, *flags):
    return container.root("fwctl", "up", "--log", LOG, *flags).check()


def ruleset(container):
    return container.root("nft", "--stateless", "list", "ruleset").check().stdout


def entry_point(*flags, command=("sleep", "600")):
    return ["fwctl", "up", "--log", LOG, *flags, "--user", TESTER.name, "--", *command]


def test_net_admin_is_all_that_up_needs(docker, network, internet):
    container = docker.container(network, NET_ADMIN)
    assert "Seccomp:\t2" in container.run("cat", "/proc/self/status").stdout
    assert container.root("unshare", "-U", "true").status != 0

    up(container, *allow(ALLOWED.name))
    assert container.reaches(ALLOWED)
    for user in (TESTER, ROOT):
        container.assert_denied(OTHER, internet, user=user.uid)
    container.log(LOG).wait_for(event="dns", host=OTHER.name, verdict="deny")

    up(container, *allow(OTHER.name))
    assert container.reaches(OTHER)


def test_other_tables_are_left_as_they_were(docker, network, host):
    container = docker.container(network, NET_ADMIN)
    container.root("nft", "add table inet theirs; add chain inet theirs kept").check()
    before, on_the_host = ruleset(container), host.shell("nft --stateless list ruleset")

    up(container)
    ours = container.root("nft", "--stateless", "list", "table", "inet", "fwctl").check().stdout
    assert ruleset(container).replace(ours, "") == before

    container.root("fwctl", "down").check()
    assert ruleset(container) == before
    assert host.shell("nft --stateless list ruleset") == on_the_host
    assert container.reaches(OTHER)


def test_nothing_passes_while_up_and_reload_are_repeated_and_killed(
        docker, network, host, internet):
    file, mount = policy_folder(host, policy(ALLOWED.name))
    container = docker.container(network, NET_ADMIN, "--init", mount)
    witness = Witness(host, internet)
    up(container)

    with Prober(container) as prober:
        for number, delay in enumerate(["0.002", "0.005", "0.01", "0.02", "0.05"]):
            save(file, policy(ALLOWED.name, f"{number}.wild.example"))
            container.root("sh", "-c", f"""
                fwctl reload & sleep {delay}; kill -9 $!
                fwctl up --foreground --log {LOG} & sleep {delay}; kill -9 $!""")
            prober.wait_a_round()
            up(container)
            container.root("fwctl", "reload").check()
        assert container.reaches(ALLOWED)
        assert witness.arrived() == NOTHING

        save(file, policy(DENIED.name))
        container.root("fwctl", "reload").check()
        assert container.reaches(DENIED)
        assert witness.arrived() >= {("dns", DENIED.name), ("tcp", DENIED.ipv4)}


def test_an_entry_point_is_fenced_from_its_first_packet(docker, network, host, internet):
    def run(*rules):
        curl = ["curl", "-sS", f"https://{OTHER.name}/"]
        return docker("run", network, NET_ADMIN, IMAGE,
                      *entry_point(*allow(*rules), command=curl)[1:])

    assert run(ALLOWED.name).status == 6
    assert host.packets.all() == []
    assert run(OTHER.name).check().stdout == page(OTHER.name)


def test_an_entry_point_leaves_no_way_to_undo_the_fence(docker, host):
    _, mount = policy_folder(host, policy(ALLOWED.name))
    result = docker("run", NET_ADMIN, mount, IMAGE, *entry_point(command=["sh", "-c", """
        cat /proc/self/status
        nft delete table inet fwctl && echo undone by nft
        fwctl down && echo undone by down
        echo >>/etc/fwctl/fwctl.yaml && echo undone by writing
        exit 7"""])[1:])

    assert result.status == 7, result
    assert "undone" not in result.stdout
    status = dict(line.split(":\t", 1) for line in result.stdout.splitlines() if ":\t" in line)
    assert status["Uid"].split() == [str(TESTER.uid)] * 4
    assert status["NoNewPrivs"] == "1"
    for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb"):
        assert int(status[f"Cap{kind}"], 16) == 0


def test_an_entry_point_refuses_the_gates_uid(docker):
    result = docker("run", NET_ADMIN, IMAGE, "up", "--user", GATE_UID, "--", "echo", "ran")
    assert result.status != 0 and result.stdout == ""
    assert str(GATE_UID) in result.stderr


def test_a_restarted_container_is_fenced_again(docker, network, internet):
    container = docker.container(network, NET_ADMIN, command=entry_point(*allow(ALLOWED.name)))
    container.wait_until_fenced()

    for stop in ("stop", "kill"):
        docker.output(stop, container.name)
        docker.output("start", container.name)
        container.wait_until_fenced()
        assert container.reaches(ALLOWED)
        container.assert_denied(OTHER, internet)
    assert len(container.log(LOG).records(event="start")) == 3


def test_replies_from_a_published_port_pass(docker, network, host):
    serve = ["sh", "-c", "cd; echo served >index.html; exec httpd -f -p 8000"]
    container = docker.container(network, NET_ADMIN, "--publish=8000:8000", "--env=HOME=/tmp",
                                 command=entry_point(command=serve))
    wait_until(lambda: host.accepts(container.address, 8000), container.said)

    for address in ("127.0.0.1", host.ipv4):
        assert host.shell('curl -sS "http://$1:8000/"', address) == "served\n"


def test_root_beside_the_sidecar_gets_no_query_out(docker, network, host, internet):
    file, mount = policy_folder(host, policy(ALLOWED.name))
    sidecar = docker.container(network, NET_ADMIN, mount, command=())
    sidecar.wait_until_fenced()
    workload = docker.container(f"--network=container:{sidecar.name}", "--cap-drop=ALL")

    # Docker's resolver really listens on two random ports, to which it translates port 53.
    listening = workload.root("netstat", "-ltun").check().stdout.split()
    hidden = [word for word in listening if word.startswith(f"{DOCKER_RESOLVER}:")]
    assert len(hidden) == (0 if network == "--network=bridge" else 2)

    def ask_everywhere():
        for server in (DOCKER_RESOLVER, RESOLVER, *hidden):
            workload.root("timeout", "1", "nslookup", "-type=a", DENIED.name, server)
            address, _, port = server.partition(":")
            with workload.socket() as client:
                client.settimeout(1)
                if client.connect_ex((address, int(port or 53))) == 0:
                    wire.offer(client, len(QUERY).to_bytes(2, "big") + QUERY)
                    wire.has_ended(client)

    host.packets.clear()
    ask_everywhere()
    assert host.packets.all() == []
    assert workload.reaches(ALLOWED, user=0)
    assert internet.dns.names() == {ALLOWED.name}

    save(file, policy(DENIED.name))
    wait_until(lambda: workload.reaches(DENIED, user=0), "the new policy")
    assert DENIED.name in internet.dns.names()


def test_a_fence_from_outside_holds_against_net_admin(docker, fwctl, host, internet):
    container = docker.container("--network=none", NET_ADMIN)
    log = host.scratch / "audit.jsonl"

    def fence(*rules):
        fwctl("up", "--pid", container.pid, "--log", log, *allow(*rules), user=ROOT).check()

    fence(ALLOWED.name)
    assert container.reaches(ALLOWED, user=0)
    container.assert_denied(OTHER, internet, user=0)

    container.root("sh", "-c", "nft flush ruleset; nft delete table inet fwctl")
    container.root("nft", "add table ip own; add chain ip own out"
                   " { type nat hook output priority -199; }; add rule ip own out accept").check()
    container.assert_denied(OTHER, internet, user=0)

    fence(OTHER.name)
    assert container.reaches(OTHER, user=0)

    docker.output("kill", container.name)
    wait_until(lambda: fwctl("status", user=ROOT).status == 1, "the fence to end")
    assert len(AuditLog(log).records(event="end")) == 2


def test_a_fence_from_outside_works_on_a_docker_network(docker, network, fwctl, internet):
    container = docker.container(network, "--cap-drop=ALL")
    assert container.reaches(OTHER)

    fwctl("up", "--pid", container.pid, *allow(ALLOWED.name), user=ROOT).check()
    assert container.reaches(ALLOWED)
    for uid in (0, GATE_UID):
        container.assert_denied(OTHER, internet, user=uid)


@pytest.mark.parametrize("options, prepare, word", [
    ([], "", None),
    ([], "echo 'tester ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers; install -m 4755 /bin/dash"
         " /usr/bin/sudo", "sudo"),
    (["--volume=/run/docker.sock:/var/run/docker.sock"], "", "docker.sock"),
    pytest.param(["--privileged"], "", "privileged", marks=pytest.mark.skipif(
        not has_every_capability(), reason="--privileged needs capabilities that root lacks here")),
    ([], "chmod 666 /etc/fwctl/fwctl.yaml", "fwctl.yaml"),
], ids=["sound", "sudo", "socket", "privileged", "writable-policy"])
def test_set_ups_that_undo_the_fence_are_named(docker, options, prepare, word):
    script = f'mkdir /etc/fwctl; echo "{{}}" >/etc/fwctl/fwctl.yaml\n{prepare}\nexec "$@"'
    container = docker.container(NET_ADMIN, *options,
                                 command=["sh", "-ec", script, "sh", *entry_point()])
    container.wait_until_fenced()

    hazards, doctor = container.status()["hazards"], container.root("fwctl", "doctor")
    if word is None:
        assert (hazards, doctor.status) == ([], 0), doctor.stdout
    else:
        assert any(word in hazard for hazard in hazards), hazards
        assert doctor.status == 1 and word in doctor.stdout, doctor.stdout


def test_a_missing_capability_is_named(docker):
    result = docker("run", IMAGE, *entry_point(command=["echo", "ran"])[1:])
    assert result.status != 0 and result.stdout == ""
    assert "NET_ADMIN" in result.stderr


def test_a_missing_nftables_feature_is_named_and_leaves_no_rules(docker, network, host):
    library = host.scratch / "without-reject.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, "-xc", "-"], input=WITHOUT_REJECT,
                   text=True, check=True)
    container = docker.container(network, NET_ADMIN, f"--volume={library}:/lib/shim.so:ro")
    before = ruleset(container)

    result = container.root("env", "LD_PRELOAD=/lib/shim.so",
                            "ASAN_OPTIONS=verify_asan_link_order=0", "fwctl", "up")
    assert result.status == 1 and "CONFIG_NFT_REJECT" in result.stderr, result
    assert ruleset(container) == before
    assert container.root("fwctl", "status").status == 1


def test_a_gate_on_the_host_serves_a_container_through_its_restart(docker, fwctl, host, internet):
    """The commands of docs/containers.md."""
    folder = host.put(host.home / "gate/file", "").parent
    fwctl("up", "--accept", folder / "socket", *allow(ALLOWED.name)).check()
    container = docker.container(
        "--network=none", NET_ADMIN, f"--volume={folder}:/gate:ro",
        command=["sh", "-c", "fwctl up --connect /gate/socket && exec sleep 600"])
    for starts in (1, 2):
        wait_until(lambda: container.said().count(" is up") == starts, container.said)
        assert container.reaches(ALLOWED, user=0)
        container.assert_denied(DENIED, internet, user=0)
        docker.output("restart" if starts == 1 else "stop", "--time=0", container.name)
    assert "warning" not in container.said()
    fwctl("down").check()
    logs = list((host.home / ".local/state/fwctl/logs").iterdir())
    assert len(logs) == 2
    for log in logs:
        assert "unchanged at the end: interfaces lo" in fwctl("verify", log).check().stdout

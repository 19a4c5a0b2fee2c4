"""docs/containers.md's own commands and advice, on Docker and on rootless Podman."""

import os
import re
import shutil

import pytest

from lab.docker import BASE_IMAGE, IMAGE, REPOSITORY, TOOLS
from lab.docker_image import make_root
from lab.fwctl import ALARMS, SANITIZER_OPTIONS, allow
from lab.machine import PATH
from lab.plan import ALLOWED, OTHER, ROOT, TESTER
from lab.waiting import wait_until
from lab.web import page

pytest_plugins = ["lab.docker"]

# What installing Podman and logging in would do, in the host's own /etc, /run and mounts.
INSTALL_PODMAN = """
chown -R 0:0 /run/podman
chmod u+s /run/podman/usr/bin/new?idmap
echo /run/podman/usr/lib/*-linux-* >/etc/ld.so.conf.d/podman.conf
ldconfig -X
cp -r /run/podman/etc/containers /etc
echo "$1:100000:65536" | tee /etc/subuid >/etc/subgid
install -d -o "$1" -m 700 /run/user /run/user/own
mount -t tmpfs -o mode=755 tmpfs /dev/net
mknod -m 666 /dev/net/tun c 10 200
"""

PODMAN_CONFIG = """
[containers]
seccomp_profile = "/run/podman/usr/share/containers/seccomp.json"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
conmon_path = ["/run/podman/usr/bin/conmon"]
runtime = "/run/podman/usr/sbin/runc"
"""


def blocks(heading):
    """The commands under a heading, with the lab's name for example.com."""
    text = (REPOSITORY / "docs/containers.md").read_text()
    section = text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section.replace("example.com", ALLOWED.name), re.DOTALL)


@pytest.fixture
def on_path(program, host):
    """A folder with fwctl: the static program where it was built, as the manual asks."""
    folder = host.scratch / "bin"
    folder.mkdir()
    shutil.copy(program, folder)
    if dist := os.environ.get("FWCTL_DIST"):
        arch = host.shell("dpkg --print-architecture").strip()
        shutil.copy(f"{dist}/fwctl-linux-{arch}", folder / "fwctl")
    return folder


def assert_the_entry_point_works(shell, host, internet):
    run, verify, _ = blocks("Entry point")
    host.packets.clear()
    denied = shell(run.replace(f"https://{ALLOWED.name}", f"https://{OTHER.name}"))
    assert denied.status == 6, denied
    assert host.packets.to(*OTHER.addresses) == [] and OTHER.name not in internet.dns.names()
    allowed = shell(run).check()
    assert allowed.stdout == page(ALLOWED.name)
    assert "warning" not in allowed.stderr
    assert not any(alarm in denied.stderr + allowed.stderr for alarm in ALARMS)
    assert "verified: " in shell(verify).check().stdout


def test_docker_runs_the_mounted_program(docker, on_path, host, internet):
    docker.output("tag", BASE_IMAGE, "my-image")
    env = {"PATH": f"{on_path}:{docker.installation.environment['PATH']}"}
    assert_the_entry_point_works(
        lambda script: docker.start("sh", "-ec", script, env=env).wait(), host, internet)


def test_run_names_all_that_default_docker_lacks(docker):
    def run(*options):
        return docker("run", *options, f"--user={TESTER.uid}", "--workdir=/var/lib", IMAGE, "run",
                      *allow(ALLOWED.name), "--", "curl", "-sS", f"https://{ALLOWED.name}/")

    refused = run()
    assert (refused.status, refused.stdout) == (125, "")
    advice = re.search(r"(--security-opt [\w=]+ ?)+", refused.stderr)[0]
    assert advice in (REPOSITORY / "docs/containers.md").read_text()
    assert run(*advice.split()).check().stdout == page(ALLOWED.name)


def test_an_engine_inside_the_fence_has_its_containers_under_the_policy(
        docker, fences, host, internet):
    fence = fences.make("shared").allow(ALLOWED.name).start()
    docker.output("network", "create", "later")
    serve = ["sh", "-c", "cd /tmp; echo served >index.html; exec httpd -f -p 8000"]
    server = docker.container("--network=later", "--name=web", "--publish=8000:8000", command=serve)
    wait_until(lambda: host.accepts(server.address, 8000), server.said)

    for network in ("bridge", "later"):
        client = docker.container(f"--network={network}")
        assert client.reaches(ALLOWED)
        client.assert_denied(OTHER, internet, user=ROOT.uid)
    fence.log.wait_for(event="dns", host=OTHER.name, verdict="deny")

    assert client.run("curl", "-sS", "http://web:8000/").stdout == "served\n"
    for place, address in [(host, "127.0.0.1"), (internet, host.ipv4)]:
        assert place.shell('curl -sS --max-time 20 "http://$1:8000/"', address) == "served\n"

    fence.allow(OTHER.name).reload().check()
    assert client.reaches(OTHER)


@pytest.mark.tools
def test_rootless_podman(program, on_path, host, internet):
    if not (TOOLS / "podman").is_dir():
        pytest.skip("build/tools/podman is missing; scripts/test --all fetches it")
    shutil.copytree(TOOLS / "podman", host.path("/run/podman"), symlinks=True,
                    ignore=shutil.ignore_patterns("doc", "man"))
    host.shell(INSTALL_PODMAN, TESTER.name)
    host.write("/etc/containers/containers.conf", PODMAN_CONFIG)
    env = SANITIZER_OPTIONS | {"PATH": f"{on_path}:/run/podman/usr/bin:{PATH}", "HOME": host.home,
                               "XDG_RUNTIME_DIR": "/run/user/own"}

    def shell(script):
        return host.run("sh", "-ec", script.replace("docker run", "podman run"), user=TESTER,
                        cwd=host.workspace, env=env)

    root = host.scratch / "root"
    make_root(root, program, internet.authority.certificate)
    host.shell('tar -cf "$1.tar" -C "$1" .', root)
    shell(f"podman import --change 'ENV PATH={PATH}' {root}.tar my-image").check()
    assert shell("podman info -f '{{.Host.Security.Rootless}}'").stdout == "true\n"
    assert_the_entry_point_works(shell, host, internet)

    [outside] = blocks("Rootless Podman")
    assert shell(outside).check().stdout.endswith(page(ALLOWED.name))
    host.packets.clear()
    assert shell(f"podman exec agent curl -sS https://{OTHER.name}/").status == 6
    assert host.packets.to(*OTHER.addresses) == [] and OTHER.name not in internet.dns.names()
    shell("podman unshare fwctl status; podman unshare fwctl down; podman rm -ft0 agent").check()
    assert "verified: " in shell("fwctl verify").check().stdout

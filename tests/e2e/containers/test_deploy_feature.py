"""The Dev Container Feature and its example, started by the Dev Container CLI."""

import contextlib
import json
import os
import re
import shutil

import psutil
import pytest

from lab.docker import BASE_IMAGE, DEPLOY, policy, save
from lab.docker_image import NODE, publish_package
from lab.fwctl import allowing
from lab.origin import PORT, Origin
from lab.plan import ALLOWED, DENIED, IPV4_ONLY, OTHER, TESTER, WILD
from lab.process import is_dead
from lab.waiting import wait_until

pytest_plugins = ["lab.docker"]

LOG = "/var/log/fwctl/audit.jsonl"
FEATURE = DEPLOY / "devcontainer/fwctl"
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"

ALLOWED_ORIGIN, OTHER_ORIGIN = (f"https://{site.name}:{PORT}/" for site in (ALLOWED, OTHER))

# The workload's view of $KEY, and then a request that carries it.
USE_KEY = f'echo "$KEY"; curl -fsS -o /dev/null -H "Authorization: $KEY" {ALLOWED_ORIGIN}'


class Project:
    """A workspace of plan.TESTER's with the example as its .devcontainer, on the lab's image."""

    def __init__(self, docker, text, options=None, **settings):
        self._docker, self._workspace = docker, docker.host.workspace
        self.folder = shutil.copytree(DEPLOY / "devcontainer", self._workspace / ".devcontainer")
        shutil.copy(docker.installation.program, self.folder / "fwctl/fwctl")
        self.policy = self.folder / "fwctl.yaml"
        self.policy.write_text(text)

        file = self.folder / "devcontainer.json"
        example = json.loads(file.read_text())
        example["features"]["./fwctl"].update(options or {})
        file.write_text(json.dumps(
            example | {"image": BASE_IMAGE, "remoteUser": TESTER.name} | settings))
        for path in (self.folder, *self.folder.rglob("*")):
            os.chown(path, TESTER.uid, TESTER.uid)

    def up(self, *options):
        return self._docker.devcontainer("up", *options)

    @property
    def container(self):
        return self._docker.latest()


def keys_seen(origin):
    return [key for request in origin.requests for key in request.values("authorization")]


def test_the_feature_fences_the_container_from_its_start(docker, fwctl, internet):
    early = f"curl -sS https://{DENIED.name}/; echo $? >>/tmp/early"
    project = Project(docker, f"network:\n  allow:\n    - {ALLOWED.name}\n",
                      {"allow": f"*.{WILD.name}, {WILD.name}", "use": "team.yaml"},
                      onCreateCommand=early, postStartCommand=early)
    (project.folder / "team.yaml").write_text(policy(IPV4_ONLY.name))
    project.up().check()
    container = project.container

    for site in (ALLOWED, WILD, IPV4_ONLY):
        assert container.reaches(site)
    container.fetch(f"a.{WILD.name}").check()
    container.assert_denied(OTHER, internet)
    assert OTHER.name in container.run("sh", "-c", 'cat "$FWCTL_DENIALS"').stdout

    inside = "/workspaces/workspace/.devcontainer"
    container.run("touch", f"{inside}/../made").check()
    for change in (f"echo >>{inside}/fwctl.yaml", f"mv {inside} {inside}.old",
                   "echo >>/etc/fwctl/devcontainer/fwctl.yaml", "fwctl down"):
        assert container.run("sh", "-c", change).status != 0, change

    advice = f"allow {OTHER.name} --policy .devcontainer/fwctl.yaml"
    assert advice in container.run("cat", "/run/fwctl/denials").stdout
    fwctl(*advice.split()).check()
    assert "error" not in container.log(LOG).wait_for(event="policy")
    assert container.reaches(OTHER)
    save(project.policy, policy(OTHER.name))

    docker.output("kill", container.name)
    project.up().check()
    container.assert_denied(ALLOWED, internet)
    assert container.run("cat", "/tmp/early").stdout.split() == ["6"] * 3
    assert DENIED.name not in internet.dns.names()

    # The killed start leaves the file incomplete, but not the record of the next.
    docker.output("stop", container.name)
    verify = ["run", "--rm", "--network=none", f"--volumes-from={container.name}",
              container.inspect()["Image"], "fwctl", "verify"]
    assert docker(*verify, LOG).stdout.startswith("incomplete")
    docker(*verify).check()


def test_the_example_has_no_hazards(docker):
    docker.output("network", "create", "own")
    project = Project(docker, policy(ALLOWED.name),
                      runArgs=["--cap-drop=NET_RAW", "--network=own"])
    started = project.up().check()
    container = project.container
    assert container.reaches(ALLOWED)
    assert container.status()["hazards"] == []
    assert container.log(LOG).wait_for(event="start")["hazards"] == []
    assert "warning" not in container.said() and "fwctl: warning" not in started.stderr


def test_mounts_are_as_the_feature_schema_has_them():
    for mount in json.loads((FEATURE / "devcontainer-feature.json").read_text())["mounts"]:
        assert mount.keys() == {"type", "source", "target"} and mount["type"] in ("bind", "volume")


def test_a_writable_policy_closes_the_network(docker, internet):
    writable = {"type": "bind", "source": "${localWorkspaceFolder}/.devcontainer",
                "target": "/etc/fwctl/devcontainer"}
    project = Project(docker, policy(ALLOWED.name), mounts=[writable])
    refused = project.up()
    assert refused.status == 1 and "is writable" in refused.stderr
    project.container.assert_denied(ALLOWED, internet)


def test_secrets_work_and_those_within_reach_are_named(docker, host, internet):
    origin = Origin(internet)
    closed = host.put(host.scratch / "key", "closed-key-0123456789abcdef")
    secrets = [
        {"env": "KEY", "file": "/etc/fwctl/secrets/key", "hosts": [ALLOWED.name]},
        {"env": "IN_ENV", "hosts": [OTHER.name]},
        {"env": "IN_FILE", "file": "/etc/fwctl/devcontainer/key", "hosts": [WILD.name]},
    ]
    rules = [ALLOWED.name, WILD.name, f"{ALLOWED.name}:{PORT}", f"{OTHER.name}:{PORT}"]
    project = Project(docker, json.dumps(allowing(*rules, secrets=secrets)),
                      containerEnv={"IN_ENV": "open-key-0123456789abcdef", "HOME": "/tmp"},
                      mounts=[f"type=bind,source={closed},target=/etc/fwctl/secrets/key,readonly"])
    host.put(project.folder / "key", "file-key-0123456789abcdef", mode=0o600)
    warnings = sorted(set(re.findall("fwctl: warning[^\r\n]*", project.up().check().stderr)))
    assert len(warnings) == 2, warnings
    assert "read the key in $IN_ENV" in warnings[0] and "devcontainer/key" in warnings[1]
    container = project.container
    assert len(container.status()["hazards"]) == 2
    assert container.run("cat", "/etc/fwctl/secrets/key").status == 1

    script = f'{USE_KEY}; curl -fsS -H "Authorization: $IN_ENV" {OTHER_ORIGIN}'
    used = docker.devcontainer("exec", "sh", "-ec", script).check()
    assert used.stdout.startswith("fwctl-placeholder-KEY")
    assert keys_seen(origin) == [closed.read_text(), "open-key-0123456789abcdef"]

    docker.output("restart", container.name)
    container.run("bash", "-lec", f"{USE_KEY}; test -s $NODE_EXTRA_CA_CERTS").check()
    assert container.reaches(ALLOWED)
    assert container.run("grep", "-c", "BEGIN CERT", BUNDLE).stdout == "2\n"


@pytest.mark.parametrize("has_command", [False, True])
def test_the_log_outlives_the_container_and_verifies(docker, host, fwctl, has_command):
    docker.output("commit", docker.output("create", BASE_IMAGE, "sleep", "600"), "lab-sleeper")
    project = Project(docker, policy(ALLOWED.name), image="lab-sleeper",
                      **{"overrideCommand": False, "remoteUser": "root"} if has_command else {})
    said = project.up().check().stderr
    assert ("starts as root" in said) == ("that gets past the fence" in said) == has_command
    container = project.container
    docker.output("restart", container.name)
    container.wait_until_fenced()
    assert container.reaches(ALLOWED)
    assert container.run("ls", "/var/log/fwctl").status != 0
    docker.output("stop", container.name)
    project.up("--remove-existing-container").check()
    container = project.container
    assert container.root("fwctl", "log").status == 0
    docker.output("stop", container.name)
    docker.output("rm", container.name)

    # As docs/devcontainers.md has it.
    volume = docker.output("volume", "ls", "--quiet", "--filter=name=fwctl-")
    docker.start("sh", "-ec", f"docker run --rm --network=none -v {volume}:/log:ro {BASE_IMAGE} "
                 "sh -c 'cd /log && tar -c audit.jsonl* keys/seal.pub.pem' | tar -x",
                 user=TESTER, cwd=host.scratch).check()
    verified = fwctl("verify", "--key", "keys/seal.pub.pem", "./audit.jsonl", cwd=host.scratch)
    assert verified.status == 0, verified.stdout
    assert verified.stdout.count("  ended ") == 3
    assert not (host.scratch / "keys/seal.pem").exists()


def test_an_invalid_policy_closes_the_network_and_fails_the_start(docker, internet):
    project = Project(docker, "network:\n  alow: []\n", {"allow": ALLOWED.name})
    refused = project.up()
    assert refused.status == 1
    assert "fwctl.yaml:2:3" in refused.stderr and "network is closed" in refused.stderr
    project.container.assert_denied(ALLOWED, internet)

    save(project.policy, policy())
    docker.output("stop", project.container.name)
    project.up().check()
    assert project.container.reaches(ALLOWED)


def test_a_container_that_cannot_be_fenced_stops(docker):
    project = Project(docker, policy(), runArgs=["--cap-drop=SETUID"])
    assert project.up().status == 1
    wait_until(lambda: not project.container.inspect()["State"]["Running"], "the container to stop")
    assert "SETUID" in project.container.said()


def test_a_container_that_would_not_start_as_root_is_not_built(docker):
    refused = Project(docker, policy(), containerUser=TESTER.name).up()
    assert refused.status == 1
    assert '"containerUser": "root"' in refused.stderr


def host_project(docker, image, network="none"):
    """As `fwctl init --devcontainer` leaves one. The Feature's folder has no program."""
    link = "${localWorkspaceFolder}/.devcontainer/.fwctl"
    project = Project(docker, "", {"gate": "host"}, image=image, remoteUser=NODE.name,
                      initializeCommand="fwctl up --devcontainer", securityOpt=[],
                      runArgs=[f"--network={network}", f"--env-file={link}/env"],
                      mounts=[f"type=bind,source={link},target=/run/fwctl-host,readonly"])
    project.policy.unlink()
    (project.folder / "fwctl/fwctl").unlink()
    return project


def test_with_the_gate_on_the_host_sudo_works_through_it(docker, sudo_image, fwctl, host, internet):
    origin = Origin(internet)
    key = host.put(host.scratch / "key", "host-key-0123456789abcdef")
    secret = {"env": "KEY", "file": str(key), "hosts": [ALLOWED.name]}
    rules = [ALLOWED.name, f"{ALLOWED.name}:{PORT}"]
    host.put("fwctl.yaml", json.dumps(allowing(*rules, secrets=[secret])))
    fwctl("trust").check()
    publish_package(internet, host.scratch / "package")
    project = host_project(docker, sudo_image)
    assert "fwctl: warning" not in project.up().check().stderr
    container = project.container

    assert container.run("sh", "-ec", USE_KEY).check().stdout == "fwctl-placeholder-KEY\n"
    assert keys_seen(origin) == [key.read_text()]
    installed = container.run("sh", "-ec", "sudo apt-get update; sudo apt-get install greeting")
    assert installed.check().stderr == "" and container.run("greeting").stdout == "hello\n"
    container.assert_denied(OTHER, internet, user=0)
    assert container.root("touch", "/workspaces/workspace/.devcontainer/made").status == 1

    # As after a reboot: the engine starts the container, and nothing has started the gate.
    docker.output("stop", container.name)
    for process in gates_on(host):
        with contextlib.suppress(psutil.NoSuchProcess):  # a supervisor ends with its container
            process.terminate()
        wait_until(lambda: is_dead(process), "the gate to end")
    docker.output("start", container.name)
    assert "run: fwctl up --devcontainer" in container.run("bash", "-lc", "true").stderr
    assert not container.reaches(ALLOWED)

    fwctl("up", "--devcontainer").check()
    wait_until(lambda: container.run("/usr/local/share/fwctl/wait.sh").status == 0, container.said)
    container.run("sudo", "curl", "-fsS", f"https://{ALLOWED.name}/").check()
    assert container.run("grep", "-c", "BEGIN CERT", BUNDLE).stdout == "2\n"


def gates_on(host):
    """The fwctl processes that plan.TESTER has on the host, outermost first."""
    network = os.stat(host.namespace("net")).st_ino
    for process in psutil.process_iter(["name", "uids"]):
        if process.info["name"] == "fwctl" and process.info["uids"].real == TESTER.uid:
            with contextlib.suppress(OSError):
                if os.stat(f"/proc/{process.pid}/ns/net").st_ino == network:
                    yield process


def test_with_the_gate_on_the_host_a_network_stops_the_container(docker, sudo_image, fwctl, host):
    fwctl("allow", ALLOWED.name).check()
    project = host_project(docker, sudo_image, network="bridge")
    assert project.up().status == 1
    wait_until(lambda: not project.container.inspect()["State"]["Running"], "the container to stop")
    assert "--network=none" in project.container.said()


@pytest.mark.parametrize("options, words", [
    (["GATE=host", f"ALLOW={ALLOWED.name}"], "move the options"),
    (["GATE=hots"], 'not "hots"'),
])
def test_options_with_no_effect_fail_the_build(docker, host, options, words):
    folder = shutil.copytree(FEATURE, host.scratch / "feature")
    refused = docker("run", f"--volume={folder}:/feature", BASE_IMAGE, "env", *options, "sh",
                     "/feature/install.sh")
    assert refused.status == 1 and words in refused.stderr


@pytest.mark.parametrize("folder, bundle", [
    ("/usr/local/share/ca-certificates", BUNDLE),
    ("/etc/pki/ca-trust/source/anchors", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"),
])
def test_authorities_do_not_pile_up_in_an_image_with_no_updater(docker, host, folder, bundle):
    script = shutil.copy(FEATURE / "trust.sh", host.scratch)
    steps = f"""mkdir -p {folder} $(dirname {bundle}); printf 'own\\n' >{bundle}
        for ca in first second ''; do
            printf %s $ca >/tmp/ca; busybox sh /trust.sh /tmp/ca
            echo $(grep -v '^#' {bundle}) $(ls {folder})
        done"""
    shown = docker.output("run", f"--volume={script}:/trust.sh", BASE_IMAGE, "sh", "-ec", steps)
    assert shown.split("\n") == ["own first fwctl.crt", "own second fwctl.crt", "own"]

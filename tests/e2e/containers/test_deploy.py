"""The files under deploy/, as they are shipped, on a real Docker engine."""

import configparser
import json
import re
import shlex
import shutil
import subprocess

import pytest
import yaml

from lab.docker import BASE_IMAGE, DEPLOY, IMAGE, Container, policy, policy_folder, save
from lab.origin import BODY, PORT, Origin
from lab.plan import ALLOWED, DENIED, OTHER, TESTER
from lab.waiting import wait_until

pytest_plugins = ["lab.docker"]

INVALID_POLICY = "network:\n  alow: [allowed.example]\n"

DATABASE = {"services": {"db": {
    "image": BASE_IMAGE, "init": True, "stop_grace_period": "0s",
    "command": ["sh", "-c", "hostname -i >/tmp/index.html; httpd -h /tmp -p 5433;"
                            " exec httpd -f -h /tmp -p 5432"]}}}

SECRET_POLICY = json.dumps({"network": {"allow": [f"{ALLOWED.name}:{PORT}"]},
                            "secrets": [{"env": "API_TOKEN", "hosts": [ALLOWED.name]}]})
TOKEN = "the-real-token-0123456789"
USE_TOKEN = f'curl -sS -H "Authorization: Bearer $API_TOKEN" https://{ALLOWED.name}:{PORT}/'


def documented(folder, heading):
    """The first commands under a heading of a README."""
    section = (DEPLOY / folder / "README.md").read_text().split(f"# {heading}\n")[1]
    return section.split("```sh\n")[1].split("```")[0]


def uncomment_variables(manifest):
    return re.sub(r"# (.*(ca-bundle.pem|fwctl-placeholder))", r"\1", manifest)


class Compose:
    """The shipped project, copied as a user would. `policy` is its policy file."""

    def __init__(self, docker, text):
        self._docker = docker
        self._program = docker.installation.tool("compose/env/bin/docker-compose")
        self.folder = shutil.copytree(DEPLOY / "compose", docker.host.scratch / "project")
        self.policy = self.folder / "policy/fwctl.yaml"
        self.policy.write_text(text)

    def __call__(self, *arguments):
        return self._run(self._program, *arguments)

    def script(self, text):
        return self._run("sh", "-ec", f'docker() {{ shift; "$0" "$@"; }}\n{text}', self._program)

    def _run(self, *command):
        return self._docker.start(*command, cwd=self.folder, env={
            "AGENT_IMAGE": BASE_IMAGE, "AGENT_USER": TESTER.uid,
            "WORKSPACE": self._docker.host.workspace}).wait()

    def service(self, name):
        return Container(self._docker, f"project-{name}-1")


def test_compose_fences_the_agent_and_follows_the_policy(docker, host, internet):
    compose = Compose(docker, policy(ALLOWED.name, DENIED.name))
    compose.policy.with_name("ceiling.yaml").write_text(policy(ALLOWED.name, OTHER.name))
    compose("up", "--detach").check()
    agent, sidecar = compose.service("agent"), compose.service("fwctl")

    assert agent.reaches(ALLOWED)
    agent.assert_denied(OTHER, internet)
    agent.assert_denied(DENIED, internet)
    assert sidecar.status()["hazards"] == []
    assert OTHER.name in sidecar.said()

    assert "CapBnd:\t0000000000000000" in agent.root("cat", "/proc/self/status").stdout
    assert "Read-only" in agent.root("touch", "/file").stderr
    agent.run("sh", "-c", "touch made ~/made /tmp/made").check()
    assert (host.workspace / "made").exists()

    save(compose.policy, policy(OTHER.name))
    sidecar.log("/var/log/fwctl/audit.jsonl").wait_for(event="policy")
    assert agent.reaches(OTHER)

    docker.output("kill", sidecar.name)
    host.packets.clear()
    assert agent.fetch(OTHER.name, "--resolve", f"{OTHER.name}:443:{OTHER.ipv4}").status != 0
    assert host.packets.to(OTHER.ipv4) == []

    compose("down").check()
    cut_short = compose.script(documented("compose", "Verify the log"))
    assert cut_short.status == 1 and cut_short.stdout.startswith("incomplete"), cut_short


def test_compose_lends_a_secret_and_leaves_a_log_that_verifies(docker, internet):
    origin, compose = Origin(internet), Compose(docker, SECRET_POLICY)
    file = compose.folder / "compose.yaml"
    file.write_text(uncomment_variables(file.read_text()))
    (compose.folder / "secrets.env").write_text(f"API_TOKEN={TOKEN}\n")
    compose("up", "--detach").check()
    agent, sidecar = compose.service("agent"), compose.service("fwctl")

    assert agent.run("sh", "-c", USE_TOKEN).check().stdout == BODY
    assert origin.requests[0].values("authorization") == [f"Bearer {TOKEN}"]
    assert TOKEN not in agent.root("sh", "-c", "env; cat /run/fwctl-share/*").check().stdout
    assert agent.fetch(OTHER.name).status == 6
    assert OTHER.name in agent.run("sh", "-c", 'cat "$FWCTL_DENIALS"').check().stdout
    assert "Read-only" in agent.root("touch", "/run/fwctl-share/denials").stderr
    assert agent.root("find", "/run", "/var", "-name", "seal*", "-o", "-name", "*.jsonl",
                      "-o", "-type", "s").check().stdout == ""

    first = sidecar.status()["id"]
    docker.output("restart", sidecar.name)
    sidecar.wait_until_fenced()
    assert sidecar.root("fwctl", "verify", first).check().stdout.startswith("verified")
    compose("down").check()
    compose("up", "--detach").check()
    verified = compose.script(documented("compose", "Verify the log")).check().stdout
    assert verified.startswith("verified") and verified.count("  ended ") == 3, verified


def test_compose_starts_no_agent_on_an_invalid_policy(docker):
    compose = Compose(docker, INVALID_POLICY)
    assert compose("up", "--detach").status != 0
    assert compose.service("agent").inspect()["State"]["Status"] == "created"
    assert "fwctl.yaml:2:3" in compose.service("fwctl").said()


def test_a_listed_sibling_is_reached_also_after_it_moves(docker):
    compose = Compose(docker, policy("db:5432"))
    (compose.folder / "compose.override.yaml").write_text(json.dumps(DATABASE))
    compose("up", "--detach").check()
    agent, database = compose.service("agent"), compose.service("db")

    def get(place):
        return agent.run("curl", "-fsS", "--max-time", "2", f"http://{place}/").stdout.strip()

    first = database.address
    assert get("db:5432") == first
    assert get("db:5433") == get(f"{first}:5433") == ""
    assert ":5433" not in database.root("netstat", "-tn").check().stdout

    docker.output("stop", database.name)
    assert docker.container("--network=project_default").address == first
    docker.output("start", database.name)
    second = database.address
    wait_until(lambda: get("db:5432") == second, "the new address", timeout=30, interval=0.5)

    save(compose.policy, policy("db:5433"))
    wait_until(lambda: get("db:5433") == second, "the new policy")


def test_init_firewall_fences_and_closes_on_an_invalid_policy(docker, network, host, internet):
    file = host.scratch / "policy/policy.yaml"
    file.parent.mkdir()
    file.write_text(INVALID_POLICY)
    system_layer = file.with_name("fwctl.yaml")
    system_layer.write_text(policy(ALLOWED.name))
    script = shutil.copy(DEPLOY / "init-firewall/init-firewall.sh", host.scratch)
    container = docker.container(network, "--cap-add=NET_ADMIN",
                                 f"--volume={script}:/usr/local/bin/init-firewall.sh:ro",
                                 f"--volume={file.parent}:/etc/fwctl:ro")
    assert "needs root" in container.run("init-firewall.sh").stderr
    assert container.reaches(ALLOWED)

    refused = container.root("init-firewall.sh")
    assert refused.status == 1
    assert "policy.yaml:2:3" in refused.stderr and "network is closed" in refused.stderr
    container.assert_denied(ALLOWED, internet)

    system_layer.unlink()
    save(file, policy(ALLOWED.name))
    for _ in range(2):
        container.root("init-firewall.sh").check()
        assert container.reaches(ALLOWED)
    container.assert_denied(OTHER, internet)

    save(file, policy(OTHER.name))
    wait_until(lambda: container.reaches(OTHER), "the new policy")


def test_init_firewall_through_sudo_inspects_and_warns_only_of_a_readable_key(docker, sudo_image,
                                                                              host):
    file, volume = policy_folder(host, json.dumps({
        "network": {"allow": [ALLOWED.name]},
        "secrets": [{"env": "KEY", "file": "/etc/fwctl/key", "hosts": [ALLOWED.name]}]}))
    file.rename(file.with_name("policy.yaml"))
    file.with_name("key").write_text("key-0123456789abcdefghijk")
    script = shutil.copy(DEPLOY / "init-firewall/init-firewall.sh", host.scratch)
    helpers = shutil.copytree(DEPLOY / "devcontainer/fwctl", host.scratch / "helpers")
    rule = host.scratch / "sudoers"
    rule.write_text("Defaults !fqdn\nnode ALL=(root) NOPASSWD: /usr/local/bin/init-firewall.sh\n")
    container = docker.container(
        "--cap-add=NET_ADMIN", "--user=node", volume, f"--volume={rule}:/etc/sudoers:ro",
        f"--volume={docker.installation.program}:/usr/local/bin/fwctl:ro",
        f"--volume={script}:/usr/local/bin/init-firewall.sh:ro",
        f"--volume={helpers}:/usr/local/share/fwctl:ro", image=sudo_image)

    said = container.run("sudo", "init-firewall.sh").check().stderr
    [warning] = [line for line in said.split("\n") if "warning" in line]
    assert "can read the key in /etc/fwctl/key" in warning
    assert container.reaches(ALLOWED)
    assert "KEY=fwctl-placeholder-KEY" in container.run("cat", "/run/fwctl/env").stdout

    file.with_name("key").chmod(0o600)
    assert container.status()["hazards"] == []
    container.root("/usr/local/share/fwctl/seal.sh").check()
    container.root("fwctl", "verify").check()
    assert not container.reaches(ALLOWED)


def test_init_firewall_warns_when_it_cannot_close_the_network(docker, host):
    script = shutil.copy(DEPLOY / "init-firewall/init-firewall.sh", host.scratch)
    result = docker("run", f"--volume={script}:/script:ro", "--entrypoint=/script", IMAGE)
    assert result.status == 1
    assert "NET_ADMIN" in result.stderr and "MAY BE OPEN" in result.stderr


def project_config_map(folder, version, files):
    """Changes a folder in the way that the kubelet does: by swapping the link `..data`."""
    (folder / version).mkdir(parents=True)
    for name, text in files.items():
        (folder / version / name).write_text(text)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..data_tmp").symlink_to(version)
    (folder / "..data_tmp").rename(folder / "..data")


def docker_options(container):
    """A pod's container's securityContext, as options of `docker run`."""
    context = container["securityContext"]
    assert context["readOnlyRootFilesystem"] and not context["allowPrivilegeEscalation"]
    return ["--read-only", "--security-opt=no-new-privileges", f"--user={context['runAsUser']}",
            *(f"--cap-{change}={name}" for change, names in context["capabilities"].items()
              for name in names)]


def test_the_pods_containers_work_in_a_shared_network(docker, host, internet):
    config_map, pod = yaml.safe_load_all((DEPLOY / "kubernetes/pod.yaml").read_text())
    [sidecar_spec], [agent_spec] = pod["spec"]["initContainers"], pod["spec"]["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in sidecar_spec["volumeMounts"]}
    [name], folder = config_map["data"], host.scratch / "config-map"
    project_config_map(folder, "..1", config_map["data"])
    shared = f"--network=container:{docker.container().name}"

    sidecar = docker.container(shared, *docker_options(sidecar_spec),
                               f"--tmpfs={mounts['run']}:mode=777",
                               f"--volume={folder}:{mounts['policy']}:ro",
                               command=["fwctl", *sidecar_spec["args"]])
    probe = sidecar_spec["startupProbe"]["exec"]["command"]
    wait_until(lambda: sidecar.root(*probe).status == 0, sidecar.said)
    agent = docker.container(shared, *docker_options(agent_spec))
    agent.assert_denied(ALLOWED, internet)

    project_config_map(folder, "..2", {name: policy(ALLOWED.name)})
    wait_until(lambda: agent.reaches(ALLOWED), sidecar.said)

    docker.output("kill", sidecar.name)
    host.packets.clear()
    assert agent.fetch(ALLOWED.name, "--resolve", f"{ALLOWED.name}:443:{ALLOWED.ipv4}").status != 0
    assert host.packets.all() == []

    docker.output("start", sidecar.name)
    wait_until(lambda: sidecar.root(*probe).status == 0, sidecar.said)
    assert agent.reaches(ALLOWED)


@pytest.mark.tools
def test_systemd_accepts_the_unit(program, tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    unit = tmp_path / "fwctl@tap0.service"
    text = (DEPLOY / "systemd/fwctl@.service").read_text()
    unit.write_text(text.replace("/usr/local/bin/fwctl", str(program)))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0 and unit.name not in result.stderr, result.stderr


def test_the_units_commands_fence_a_docker_bridge(docker, network, program, host, internet):
    container = docker.container(network, "--cap-add=NET_ADMIN", "--publish=8000:8000",
                                 command=["httpd", "-f", "-p", "8000", "-h", "/etc"])
    [attachment] = container.inspect()["NetworkSettings"]["Networks"].values()
    bridge = "docker0" if network == "--network=bridge" else f"br-{attachment['NetworkID'][:12]}"

    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string((DEPLOY / "systemd/fwctl@.service").read_text().replace("\\\n", "")
                     .replace("%i", bridge).replace("/usr/local/bin/fwctl", str(program)))
    service = unit["Service"]
    capabilities = service["CapabilityBoundingSet"].lower().replace("cap_", ",+").replace(" ", "")

    def execute(key):
        host.run("setpriv", "--no-new-privs", f"--bounding-set=-all{capabilities}",
                 *shlex.split(service[key]), env={"XDG_STATE_HOME": "/run/state",
                                                  "PATH": "/usr/bin:/bin"}).check()

    host.shell("mount -t tmpfs tmpfs /var/log; mkdir /var/log/fwctl")
    host.write(f"/etc/fwctl/{bridge}.yaml", policy(ALLOWED.name))
    execute("ExecStart")
    assert container.reaches(ALLOWED, user=0)
    container.assert_denied(OTHER, internet, user=0)
    assert TESTER.name in host.shell("curl -sS http://127.0.0.1:8000/passwd")

    host.write(f"/etc/fwctl/{bridge}.yaml", policy(OTHER.name))
    execute("ExecReload")
    assert container.reaches(OTHER, user=0)

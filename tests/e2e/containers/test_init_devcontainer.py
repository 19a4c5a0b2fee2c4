"""`fwctl init --devcontainer` and `devcontainer up`, as an ordinary user on the real engine."""

import json

import pytest

from lab import origin
from lab.audit import AuditLog
from lab.docker import BASE_IMAGE, Container
from lab.docker_image import NODE, publish_package
from lab.plan import ALLOWED, DENIED, OTHER, TESTER
from lab.waiting import wait_until
from lab.web import page

pytest_plugins = ["lab.docker"]

KEY = "the-real-key"

CONFIGURATION = """{
  // An agent's workspace, with a firewall of its own.
  "build": {"dockerfile": "../docker/Dockerfile", "context": "."},
  "runArgs": ["--cap-add=NET_ADMIN", "--cap-add=NET_RAW"],
  "workspaceMount": "source=${localWorkspaceFolder},target=/workspace,type=bind",
  "workspaceFolder": "/workspace",
  "appPort": 8100,
  "postStartCommand": "sudo /usr/local/bin/init-firewall.sh && id -un >/tmp/started",
  "waitFor": "postStartCommand",
}
"""

SCRIPT = f"""#!/bin/bash
set -e
ipset create allowed hash:net
for domain in "{ALLOWED.name}"; do
    ipset add allowed "$(dig +short A "$domain")"
done
iptables -P OUTPUT DROP
iptables -A OUTPUT -m set --match-set allowed dst -j ACCEPT
"""

SECRET = f"""
network: {{allow: ["{ALLOWED.name}:{origin.PORT}"]}}
secrets: [{{env: API_KEY, hosts: ["{ALLOWED.name}:{origin.PORT}"]}}]
"""

COMPOSE = f"""
x-common: &common
  image: {BASE_IMAGE}
  init: true
services:
  app:
    <<: *common
    command: sleep 600
    volumes: [".:/workspace:cached"]
    depends_on: [db]
    networks: [back]
  db:
    <<: *common
    command: httpd -f -p 5432 -h /etc
    hostname: store
    volumes: ["./data:/data"]
    ports: ["127.0.0.1:8101:5432"]
    networks: {{back: {{aliases: [database]}}}}
networks: {{back: }}
"""


@pytest.fixture(autouse=True)
def no_client_is_set_up(host):
    host.shell("cd /etc; rm -rf apt conda npmrc pip.conf xdg/pip")


def assert_no_warning(text):
    said = [line for line in text.splitlines() if "fwctl: " in line]
    assert not [line for line in said for word in ("warning", "past the fence", "OPEN", "denied",
                                                   "cannot", "ignor") if word in line]


def wait_for_sealed_logs(fwctl, host, count):
    def sealed():
        logs = list(host.home.glob(".local/state/fwctl/logs/*.jsonl"))
        return len(logs) == count and all(fwctl("verify", log).status == 0 for log in logs) and logs
    return wait_until(sealed, f"{count} logs that verify")


def test_two_steps_fence_a_container_whose_user_has_sudo(docker, sudo_image, fwctl, host, internet,
                                                         witness):
    host.put(".devcontainer/devcontainer.json", CONFIGURATION)
    host.put(".devcontainer/init-firewall.sh", SCRIPT, mode=0o755)
    host.put("docker/Dockerfile",
             f"FROM {sudo_image}\nCOPY init-firewall.sh /usr/local/bin/\nUSER {NODE.name}\n")
    publish_package(internet, host.scratch / "package")

    def inside(script):
        return docker.devcontainer("exec", "sh", "-c", script).check().stdout

    fwctl("init", "--devcontainer").check()
    started = docker.devcontainer("up").check()
    container = docker.latest()
    assert_no_warning(started.stderr + container.said())
    assert inside("id -un; cat /tmp/started").split() == [NODE.name] * 2
    inside("sudo apt update && sudo apt install -y greeting")
    assert container.run("greeting").stdout == "hello\n"

    container.run("httpd", "-p", "8100", "-h", "/etc").check()
    assert NODE.name in host.run("curl", "-fsS", "http://localhost:8100/passwd").check().stdout

    container.assert_denied(OTHER, internet, user=0)
    fwctl("allow", OTHER.name).check()
    assert container.reaches(OTHER)
    assert OTHER.name in fwctl("log").check().stdout

    for change in ("echo >>/workspace/.devcontainer/devcontainer.json", "touch /run/fwctl-host/x",
                   "mv /workspace/.devcontainer /workspace/old",
                   "echo >>/workspace/docker/Dockerfile", "mv /workspace/docker /workspace/old"):
        assert container.root("sh", "-c", change).status != 0, change
    witness.assert_closed(container)
    # The table belongs to the inside half for as long as that lives.
    [half] = [line.split()[0] for line in container.root("ps", "-o", "pid,args").stdout.splitlines()
              if "up --connect" in line]
    container.root("kill", "-KILL", half).check()
    wait_until(lambda: not container.root("sh", "-c", "nft flush ruleset; nft list ruleset")
               .check().stdout, "the rules to be gone")
    witness.assert_closed(container)
    assert container.fetch(DENIED.name, user=0).status != 0 and not witness.arrived()

    docker.output("restart", container.name)
    wait_until(lambda: container.reaches(ALLOWED), "the fence to return")

    docker.output("stop", container.name)
    wait_for_sealed_logs(fwctl, host, 2)
    host.put("secret.yaml", SECRET)
    policy = host.workspace / "fwctl.yaml"
    policy.write_text(policy.read_text().replace("use:\n", "use:\n  - ./secret.yaml\n"))
    fwctl("trust", "--yes").check()
    server = origin.Origin(internet)
    docker.devcontainer("up", "--remove-existing-container", env={"API_KEY": KEY}).check()
    shown = inside(f'env; curl -fsS -H "Authorization: Bearer $API_KEY" '
                   f"https://{ALLOWED.name}:{origin.PORT}/")
    assert origin.BODY in shown and KEY not in shown + json.dumps(docker.latest().inspect())
    assert server.requests[0].values("authorization") == [f"Bearer {KEY}"]

    fwctl("allow", DENIED.name).check()
    assert inside(f"sudo curl -sS https://{DENIED.name}/") == page(DENIED.name)
    assert witness.arrived()

    docker.output("rm", "--force", docker.latest().name)
    logs = wait_for_sealed_logs(fwctl, host, 3)
    assert any(AuditLog(log).records(host=OTHER.name, verdict="deny") for log in logs)


def test_a_named_configuration_cannot_be_given_a_rival(docker, fwctl, host):
    config = host.put(".devcontainer/one/devcontainer.json", json.dumps({"image": BASE_IMAGE}))
    fwctl("init", "--devcontainer").check()
    docker.devcontainer("up", "--config", config).check()
    rival = f"/workspaces/{host.workspace.name}/.devcontainer.json"
    for change in (f"echo {{}} >{rival}", f"rmdir {rival}", f"mv {rival} {rival}.old"):
        assert docker.latest().root("sh", "-c", change).status != 0, change
    assert "not found" in docker.devcontainer("up").stderr


def test_a_project_in_a_subfolder_of_a_repository_cannot_be_swapped(docker, fwctl, host):
    host.shell("git init -q", user=TESTER, cwd=host.workspace)
    project = host.put("a/b/.devcontainer/devcontainer.json",
                       json.dumps({"image": BASE_IMAGE, "runArgs": [
                           "-v", "${localWorkspaceFolder}/data:/data"]})).parents[1]
    host.put("a/b/data/file", "")
    fwctl("init", "--devcontainer", cwd=project).check()
    docker.devcontainer("up", folder=project).check()
    container, top = docker.latest(), f"/workspaces/{host.workspace.name}"
    container.root("touch", f"{top}/a/b/made").check()
    for folder in ("a", "a/b", "a/b/.devcontainer", "a/b/data"):
        assert "busy" in container.root("mv", f"{top}/{folder}", f"{top}/{folder}-old").stderr


def test_every_service_of_a_compose_project_is_inside(docker, fwctl, host, internet, witness):
    docker.output("tag", BASE_IMAGE, "busybox")
    compose = host.put("compose.yaml", COMPOSE)
    host.put(".devcontainer/devcontainer.json", json.dumps(
        {"dockerComposeFile": "../compose.yaml", "service": "app",
         "workspaceFolder": "/workspace"}))
    program = docker.installation.tool("compose/env/bin/docker-compose")

    def up():
        return docker.devcontainer("up", "--docker-compose-path", program)

    fwctl("init", "--devcontainer").check()
    fwctl("allow", ALLOWED.name).check()
    assert_no_warning(up().check().stderr)
    app, db = (Container(docker, f"workspace-{name}-1") for name in ("app", "db"))

    assert "busy" in app.root("rmdir", "/workspace/data").stderr
    for name in ("db", "database", "store"):
        assert "root" in app.run("curl", "-fsS", f"http://{name}:5432/passwd").check().stdout
    assert "root" in host.run("curl", "-fsS", "http://localhost:8101/passwd").check().stdout
    for service in (app, db):
        assert service.reaches(ALLOWED)
        witness.assert_closed(service)
    app.run("touch", "/workspace/made").check()
    for file in ("compose.yaml", ".devcontainer/fwctl.compose.yaml"):
        assert "Read-only" in app.root("sh", "-c", f"echo >>/workspace/{file}").stderr

    compose.write_text(COMPOSE.replace("  db:", "  late: {<<: *common, command: sleep 600}\n  db:"))
    refused = up()
    assert refused.status == 1 and "run `fwctl init --devcontainer`" in refused.stderr
    assert "late" not in docker.output("ps", "--all")

    fwctl("init", "--devcontainer").check()
    fwctl("allow", DENIED.name).check()
    assert db.reaches(DENIED) and witness.arrived()
    assert '"late"' in (host.workspace / ".devcontainer/fwctl.compose.yaml").read_text()

    docker.output("rm", "--force", *docker.output("ps", "--all", "--quiet").split())
    wait_for_sealed_logs(fwctl, host, 1)


def test_sudo_trusts_the_authority_in_a_compose_project(docker, sudo_image, fwctl, host, internet):
    docker.output("tag", BASE_IMAGE, "busybox")
    host.put("compose.yaml", json.dumps({"services": {"app": {
        "image": sudo_image, "user": NODE.name, "init": True, "command": "sleep 600"}}}))
    host.put(".devcontainer/devcontainer.json", json.dumps(
        {"dockerComposeFile": "../compose.yaml", "service": "app", "workspaceFolder": "/tmp",
         "onCreateCommand": "sudo apt update && sudo apt install -y greeting"}))
    host.put("fwctl.yaml", f"network: {{allow: [{{host: {ALLOWED.name}, inspect: true}}]}}")
    publish_package(internet, host.scratch / "package")
    fwctl("init", "--devcontainer").check()
    fwctl("trust", "--yes").check()
    docker.devcontainer("up", "--docker-compose-path",
                        docker.installation.tool("compose/env/bin/docker-compose")).check()
    app = Container(docker, "workspace-app-1")
    assert app.run("greeting").stdout == "hello\n"
    assert app.run("sudo", "curl", "-sS", f"https://{ALLOWED.name}/").stdout == page(ALLOWED.name)
    assert "greeting.deb" in fwctl("log", "--json").check().stdout

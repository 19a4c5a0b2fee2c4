"""The Dev Container Feature and its example, started by the Dev Container CLI."""

import json
import os
import shutil

from lab.docker import BASE_IMAGE, DEPLOY, Container, policy, save
from lab.plan import ALLOWED, DENIED, IPV4_ONLY, OTHER, TESTER, WILD
from lab.waiting import wait_until

pytest_plugins = ["lab.docker"]

LOG = "/var/log/fwctl/audit.jsonl"


class Project:
    """A workspace of plan.TESTER's with the example as its .devcontainer, on the lab's image."""

    def __init__(self, docker, text, options=None, **settings):
        self._docker, self._workspace = docker, docker.host.workspace
        self._program = docker.installation.tool("devcontainer/node_modules/.bin/devcontainer")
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

    def up(self):
        return self._docker.start(self._program, "up", "--workspace-folder", self._workspace,
                                  "--buildkit", "never", "--update-remote-user-uid-default",
                                  "never").wait(120)

    @property
    def container(self):
        return Container(self._docker, self._docker.output("ps", "--all", "--quiet", "--latest"))


def test_the_feature_fences_the_container_from_its_start(docker, host, internet):
    early = f"curl -sS https://{DENIED.name}/; echo $? >>/tmp/early"
    project = Project(docker, policy(ALLOWED.name),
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

    save(project.policy, policy(OTHER.name))
    assert "error" not in container.log(LOG).wait_for(event="policy")
    assert container.reaches(OTHER)

    docker.output("kill", container.name)
    project.up().check()
    container.assert_denied(ALLOWED, internet)
    assert container.run("cat", "/tmp/early").stdout.split() == ["6"] * 3
    assert DENIED.name not in internet.dns.names()


def test_the_example_has_no_hazards(docker):
    docker.output("network", "create", "own")
    project = Project(docker, policy(ALLOWED.name),
                      runArgs=["--cap-drop=NET_RAW", "--network=own"])
    project.up().check()
    assert project.container.reaches(ALLOWED)
    assert project.container.status()["hazards"] == []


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

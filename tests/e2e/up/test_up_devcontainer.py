"""`fwctl up --devcontainer` and the commands beside it, as an ordinary user in the project."""

import contextlib
import json
import os
import pathlib
import re
import shutil
import signal

import pytest

from lab import servers, wire
from lab.audit import AuditLog
from lab.fence import HostProcess
from lab.fence_network import Container
from lab.fwctl import SANITIZER_OPTIONS, allowing
from lab.machine import PATH
from lab.origin import Origin
from lab.plan import ALLOWED, DENIED, OTHER
from lab.waiting import wait_until
from lab.web import page

INSIDE = "/run/fwctl-host"


class Project:
    """A folder with a trusted policy. Its containers mount what init's devcontainer.json does."""

    def __init__(self, fwctl, host, cleanup, folder):
        self._fwctl, self._host, self._cleanup = fwctl, host, cleanup
        self.folder, self.env = folder, {}
        self.shared = folder / ".devcontainer/.fwctl"
        host.put(folder / ".devcontainer/devcontainer.json", "{}")
        self.trust(allowing(ALLOWED.name))

    def __call__(self, *arguments, **options):
        return self._fwctl(*arguments, **{"cwd": self.folder, "env": self.env, **options})

    def write(self, policy):
        self._host.put(self.folder / "fwctl.yaml", json.dumps(policy))

    def trust(self, policy):
        self.write(policy)
        return self("trust", "--yes").check()

    def up(self, *flags):
        return self("up", "--devcontainer", *flags)

    def create(self):
        box = self._cleanup.enter_context(contextlib.closing(Container(self._host)))
        box.shell('mkdir -p "$2"; mount -o bind,ro "$1" "$2"', self.shared, INSIDE)
        lines = (self.shared / "env").read_text().splitlines()
        box.env = {"PATH": PATH, **SANITIZER_OPTIONS, **dict(line.split("=", 1) for line in lines)}
        box.connect = lambda: box.run(f"{INSIDE}/fwctl", "up", "--connect", f"{INSIDE}/socket",
                                      env=box.env)
        box.fetch = lambda name: box.run("curl", "-sS", f"https://{name}/", env=box.env).stdout
        return box

    def start(self):
        box = self.create()
        box.said = box.connect().check().stderr
        box.id = re.search(r"(\w+) is up", box.said)[1]
        box.log = AuditLog(self._host.home / f".local/state/fwctl/logs/{box.id}.jsonl")
        return box

    def stop(self, box):
        box.close()
        box.log.wait_for(event="end")
        wait_until(lambda: self("status", box.id).status == 1, "the supervisor to go")

    def listener(self):
        found = re.search(rf"listener, as process (\d+), .* of {re.escape(str(self.folder))};",
                          self("status").stdout)
        return found and HostProcess(self._host, int(found[1]))


@pytest.fixture
def projects(fwctl, host):
    with contextlib.ExitStack() as cleanup:
        yield lambda folder: Project(fwctl, host, cleanup, folder)


@pytest.fixture
def project(projects, host):
    return projects(host.workspace)


def test_the_host_edits_the_policy_and_reads_the_log(project, host):
    started = project.up().check()
    box = project.start()
    assert len(started.stderr.splitlines()) == 1
    # The lab's containers do have every capability.
    assert len([line for line in box.said.splitlines() if "is privileged" not in line]) == 1
    assert box.fetch(OTHER.name) == ""
    assert host.packets.all() == []
    assert f"fwctl allow {OTHER.name}" in box.shell("cat $FWCTL_DENIALS", env=box.env)
    for edit, passes in [("allow", True), ("remove", False), ("allow", True), ("deny", False)]:
        project(edit, OTHER.name).check()
        assert (box.fetch(OTHER.name) == page(OTHER.name)) == passes

    status = project("status").check()
    assert box.id in status.stdout and "warning" not in status.stdout + status.stderr
    assert " 2 connections allowed" in status.stdout
    live = project("verify").stdout
    assert f"{box.id} is still running" in live and "checked at the start only" in live
    project.stop(box)
    assert "unchanged at the end: interfaces lo" in project("verify").check().stdout
    assert "waiting for the dev container" in project("status").stdout

    assert project.start().fetch(ALLOWED.name) == page(ALLOWED.name)
    assert " 1 connection allowed" in project("status").stdout
    project("down").check()
    project("verify").check()
    assert not project.listener()
    assert "nothing of yours is up" in project("down").stderr


def test_commands_mean_this_projects_container(project, projects, host):
    other = projects(host.scratch / "other")
    project.trust(allowing(ALLOWED.name, mode="ask"))
    project.up().check(), other.up().check()
    box, elsewhere = project.start(), other.start()
    below = {"cwd": host.put("src/file", "").parent}
    project("approve", "--yes", OTHER.name, **below).check()
    assert box.fetch(OTHER.name) == page(OTHER.name)
    assert box.id in project("reload", **below).check().stderr
    for is_live in (True, False):
        assert OTHER.name in project("log", **below).check().stdout
        assert OTHER.name in project("learn", **below).check().stdout
        assert box.id in project("report", **below).stdout
        assert box.id in project("verify", **below).stdout
        if is_live:
            project("down", **below).check()
    assert "of this project" in project("approve", "--yes", OTHER.name).stderr
    assert project("down").status == 1
    assert elsewhere.fetch(ALLOWED.name) == page(ALLOWED.name)
    project("down", elsewhere.id).check()
    assert not other.listener()


def test_a_policy_that_the_container_edited_needs_trust(project, host):
    project.up().check()
    box = project.start()
    project.write(allowing(ALLOWED.name, DENIED.name))
    assert project("reload").status != 0
    assert project("allow", OTHER.name).status == 1
    assert project.up().status == 2
    assert box.fetch(DENIED.name) == ""
    project.stop(box)

    box = project.create()
    assert "not trusted" in box.connect().stderr
    assert "fwctl trust" in project("status").stdout
    assert box.fetch(DENIED.name) == ""
    assert host.packets.all() == []
    project("trust", "--yes").check()
    box.connect().check()
    assert box.fetch(DENIED.name) == page(DENIED.name)


def test_status_tells_of_a_rival_configuration(project, host):
    project.up().check()
    host.put(".devcontainer.json", "{}")
    assert "warning  the container could write .devcontainer.json" in project("status").stdout


def test_the_container_is_told_nothing_of_the_hosts_files(project, host):
    project.up().check()
    project.write({"use": [str(host.put(host.home / "private.yaml", "hunter2: 1"))]})
    refused = project.create().connect()
    assert refused.status == 1 and "hunter2" not in refused.stderr
    assert "hunter2" in project("status").stdout


def secret(**keys):
    return allowing(ALLOWED.name, secrets=[{"env": "KEY", "hosts": [ALLOWED.name], **keys}])


def test_what_cannot_hold_is_refused_with_the_remedy(project, host):
    def refusal(*flags, **env):
        project.env = env
        result = project.up(*flags)
        project.env = {}
        assert result.status == 1 and not project.listener(), result
        return result.stderr

    assert "give --log a file elsewhere" in refusal("--log", "audit.jsonl")
    assert "the seal key" in refusal("--key-folder", host.workspace)
    assert "XDG_RUNTIME_DIR" in refusal(XDG_RUNTIME_DIR=host.workspace)
    assert "XDG_STATE_HOME" in refusal("--closed", XDG_STATE_HOME=host.workspace / "state")
    assert "fwctl trust" in refusal("--policy", host.put("other.yaml", "version: 1"))
    for policy, words in [(secret(file=str(host.put("key", "value"))), "move it elsewhere"),
                          (secret(command=["cat", str(host.workspace / "key")]), "can write"),
                          (secret(), "export it"),
                          ({"process": {"trace": True}}, "cannot apply process.trace"),
                          ({"ssh": {"sign": ["git"]}}, "cannot apply ssh"),
                          (allowing("localhost:3128"), "uses that port"),
                          ({"network": {"publish": [3128]}}, "cannot be published")]:
        project.trust(policy)
        assert words in refusal()
    (host.workspace / "fwctl.yaml").unlink()
    assert "was trusted, and is gone" in refusal()
    project.trust({"filesystem": {"hide": [".env"]}})
    assert "only the policy's network keys" in project.up().check().stderr


def sent_key(box, origin):
    box.shell(f'curl -fsS -H "Authorization: Bearer $KEY" https://{ALLOWED.name}:8443/',
              env=box.env)
    return str(origin.requests[-1])


@pytest.mark.parametrize("source", ["variable", "file", "command"])
def test_a_secret_stays_on_the_host(project, host, internet, source):
    origin = Origin(internet)
    file = str(host.put(host.home / "key", "the-real-key", 0o600))
    keys = {"variable": {}, "file": {"file": file}, "command": {"command": ["cat", file]}}[source]
    project.env = {"KEY": "the-real-key"} if source == "variable" else {}
    project.trust(secret(**keys) | {"network": {"allow": [
        {"host": ALLOWED.name, "ports": [8443], "protocol": "tls"}]}})
    project.up().check()
    box = project.start()
    assert "the-real-key" in sent_key(box, origin)
    assert box.run("grep", "-rlE", "the-real-key|^-----BEGIN PRIVATE", INSIDE).stdout == ""
    if source != "variable":
        return

    listener, authority = project.listener().pid, (project.shared / "ca.pem").read_text()
    assert "already" in project.up().check().stderr
    assert project.listener().pid == listener
    project.env = {"KEY": "the-next-key"}
    assert "replacing" in project.up().check().stderr
    assert "the-next-key" in sent_key(box, origin)
    assert (project.shared / "ca.pem").read_text() == authority
    project("verify", box.id).check()


def test_a_secret_added_later_needs_a_rebuild(project, host):
    project.up().check()
    box = project.start()
    added = secret(file=str(host.put(host.home / "key", "the-real-key")))
    assert "needs a rebuild" in project.trust(added).stderr
    assert "needs a rebuild" in project.up().check().stderr
    assert box.fetch(ALLOWED.name) == page(ALLOWED.name)
    assert project.create().env["KEY"] == "fwctl-placeholder-KEY"

    project.write(secret(file=str(host.put("key", "the-real-key"))))
    assert "move it elsewhere" in project("trust", "--yes").stderr


def test_ports_lead_each_way_between_the_loopbacks(project, host):
    first, second = (host.serve(servers.echo, "127.0.0.1").port for _ in range(2))
    project.trust({"network": {"allow": [f"localhost:{first}"], "publish": ["8001:8000", 8002]}})
    assert len(project.up().check().stderr.splitlines()) == 1
    box = project.start()
    assert wire.echoes(wire.connect(box, "127.0.0.1", first))
    assert not box.accepts("127.0.0.1", second)
    project("allow", f"localhost:{second}").check()
    assert wire.echoes(wire.connect(box, "127.0.0.1", second))
    project("remove", f"localhost:{second}").check()
    assert not box.accepts("127.0.0.1", second)

    assert wire.is_reset(host, "127.0.0.1", 8001)
    box.serve(servers.echo, "127.0.0.1", 8000), box.serve(servers.echo, "::1", 8002)
    visitors = [wire.connect(host, "127.0.0.1", port) for port in [8001, 8002] * 10]
    assert all(wire.echoes(visitor, os.urandom(50000)) for visitor in visitors)
    assert not host.accepts(host.ipv4, 8001)
    refused = project("publish", "8003")
    assert refused.status == 1 and "add it to network.publish" in refused.stderr


@pytest.mark.parametrize("text", ["", "nameserver 127.0.0.11", "nameserver 2001:db8::53",
                                  "nameserver 192.0.2.53\nsearch corp.example"])
def test_any_resolv_conf_works(project, host, text):
    project.up().check()
    box = project.start()
    box.shell("mount --bind $1 /etc/resolv.conf", host.put(host.scratch / "resolv", text + "\n"))
    assert box.fetch(ALLOWED.name) == page(ALLOWED.name)


@pytest.mark.parametrize("ending", ["down", "killed", "logout"])
def test_without_its_listener_the_container_is_closed_until_the_next_up(project, host, ending):
    runtime = host.put(host.scratch / "runtime/file", "").parent
    project.env = {"XDG_RUNTIME_DIR": runtime}
    project.up().check()
    box, listener = project.start(), project.listener()
    if ending == "down":
        project("down").check()
    elif ending == "killed":
        listener.send(signal.SIGKILL)
    else:
        shutil.rmtree(runtime / "fwctl")
    listener.wait_for_end()
    wait_until(lambda: not box.accepts("127.0.0.1", 3128), "the gate to go")
    assert box.fetch(ALLOWED.name) == ""
    assert host.packets.all() == []
    wait_until(lambda: project("verify").status == 0, lambda: f"the seal: {project('verify')}")

    project.up().check()
    wait_until(lambda: box.fetch(ALLOWED.name) == page(ALLOWED.name), "the container to return")


def test_a_long_state_path_works_and_is_cleared_with_the_project(projects, host):
    state = host.put(host.scratch / ("long" * 50) / "file", "").parent
    project = projects(host.scratch / "project")
    project.env = {"XDG_STATE_HOME": state}
    project("trust", "--yes").check()
    project.up().check()
    box, listener = project.start(), project.listener()
    assert box.fetch(ALLOWED.name) == page(ALLOWED.name)
    shutil.rmtree(project.folder)
    listener.wait_for_end()
    assert list((state / "fwctl/devcontainers").iterdir()) == []


def test_an_upgrade_replaces_the_listener_and_the_containers_program(project, host, fwctl):
    content = pathlib.Path(fwctl.program).read_bytes() + b"\0"
    newer = host.put(host.scratch / "newer", content, 0o755)
    project.up().check()
    box = project.start()
    fwctl.program = newer
    assert "replacing" in project.up().check().stderr
    assert box.fetch(ALLOWED.name) == page(ALLOWED.name)
    assert content in [path.read_bytes() for path in project.shared.glob("**/fwctl")]


@pytest.mark.parametrize("misdeed", ["rm fwctl.yaml", "rm fwctl.yaml; mkfifo fwctl.yaml"])
def test_a_policy_that_the_container_took_away_stays_in_force(project, host, misdeed):
    project.up().check()
    box = project.start()
    box.shell(f'cd "$1"; {misdeed}', project.folder)
    assert project("reload").status != 0
    assert box.fetch(ALLOWED.name) == page(ALLOWED.name)
    project("down").check()

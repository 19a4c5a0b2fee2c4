"""What `fwctl init --devcontainer` does to a project's files. No container is started."""

import json
import pathlib

import pytest
import yaml

from lab.plan import TESTER

EXAMPLE = pathlib.Path(__file__).parents[3] / "deploy/devcontainer"
CONFIG = ".devcontainer/devcontainer.json"
START = "fwctl up --devcontainer"
CALL = "sudo /usr/local/bin/init-firewall.sh"
SCRIPT = """#!/bin/bash
for domain in "a.example" \\
    "b.example"; do
    ipset add allowed "$(dig +short "$domain")"
done
iptables -P OUTPUT DROP
"""


@pytest.fixture(autouse=True)
def no_client_is_set_up(host):
    host.shell("cd /etc; rm -rf apt conda npmrc pip.conf xdg/pip")


def files(host):
    return {path: path.is_file() and path.read_bytes() for path in host.workspace.rglob("*")}


def init(fwctl, host, **settings):
    """The configuration that results. A second run must change nothing."""
    path = host.put(CONFIG, json.dumps({"image": "base"} | settings))
    fwctl("init", "--devcontainer").check()
    before = files(host)
    assert "already set up" in fwctl("init", "--devcontainer").check().stderr
    assert files(host) == before
    return json.loads(path.read_text())


def refusal(fwctl, host):
    before = files(host)
    result = fwctl("init", "--devcontainer")
    assert result.status == 1 and files(host) == before, result
    return result.stderr


def policy(host):
    return yaml.safe_load((host.workspace / "fwctl.yaml").read_text())


def allowed(fwctl, *hosts):
    return [name for name in hosts if fwctl("explain", name).status == 0]


def test_a_project_with_none_gets_a_configuration_and_one_trusted_policy(fwctl, host):
    assert "is trusted" in fwctl("init", "--devcontainer").check().stderr
    config = json.loads((host.workspace / CONFIG).read_text())
    assert config["features"] == {"./fwctl": {"gate": "host"}}
    assert (config["containerUser"], config["remoteUser"]) == ("root", "vscode")
    assert {file.name: file.read_bytes() for file in (EXAMPLE / "fwctl").iterdir()} == {
        file.name: file.read_bytes() for file in (host.workspace / ".devcontainer/fwctl").iterdir()}
    assert list(host.workspace.rglob("*.yaml")) == [host.workspace / "fwctl.yaml"]
    assert policy(host)["use"] == ["vscode"]
    fwctl.run("--", "true").check()


BEFORE = """\ufeff// Ours.
{
\t"name": "a//\\"", /* odd */
\t"runArgs": [
\t\t"--cap-add=NET_ADMIN", // for the script
\t\t"--init",
\t\t"--cap-add", "NET_RAW"
\t],
\t"features": { "other": {}, },
\t"postStartCommand": "sudo /usr/local/bin/init-firewall.sh",
\t"remoteUser": "node" // not root
}
"""

AFTER = """\ufeff// Ours.
{
\t"name": "a//\\"", /* odd */
\t"runArgs": [
\t\t// for the script
\t\t"--init",
\t\t"--network=none",
\t\t"--env-file=${localWorkspaceFolder}/.devcontainer/.fwctl/env"
\t],
\t"features": { "other": {}, "./fwctl": {"gate": "host"}, },
\t"remoteUser": "node", // not root
\t"initializeCommand": "fwctl up --devcontainer",
\t"mounts": [
\t\t"type=bind,source=${localWorkspaceFolder}/.devcontainer/.fwctl,target=/run/fwctl-host,readonly",
\t\t"type=bind,source=${localWorkspaceFolder}/.devcontainer,\
target=${containerWorkspaceFolder}/.devcontainer,readonly"
\t],
\t"containerUser": "root"
}
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_comments_and_layout_stay_and_the_change_is_shown(fwctl, host, newline):
    path = host.put(CONFIG, BEFORE.replace("\n", newline), mode=0o640)
    host.put(".devcontainer/init-firewall.sh", SCRIPT)
    shown = fwctl("init", "--devcontainer").check().stdout
    assert path.read_bytes().decode() == AFTER.replace("\n", newline)
    assert path.stat().st_mode & 0o777 == 0o640
    assert f'-     "postStartCommand": "{CALL}",' in shown and '"name"' not in shown
    assert "+     - a.example" in shown
    assert allowed(fwctl, "a.example", "b.example", "c.example") == ["a.example", "b.example"]


@pytest.mark.parametrize("command, rest", [
    (f"a && {CALL} && b 'x; y'", "a && b 'x; y'"),
    (f"a && {CALL}; b", "a ; b"),
    (f"a; {CALL} && b", "a; b"),
    (f"{CALL} >/tmp/log 2>&1 || true", None),
    ("chmod +x ./init-firewall.sh && sudo -E bash ./init-firewall.sh",
     "chmod +x ./init-firewall.sh"),
    (CALL.split(), None),
    (["bash", "-lc", f"{CALL} && a"], ["bash", "-lc", "a"]),
    ({"fence": CALL, "other": ["a"]}, {"other": ["a"]}),
    ({"fence": CALL.split()}, None),
])
def test_the_scripts_call_goes_and_the_rest_stays(fwctl, host, command, rest):
    assert init(fwctl, host, postCreateCommand=command).get("postCreateCommand") == rest


@pytest.mark.parametrize("old, new", [
    ("a || b", {"project": "a || b", "fwctl": START}), (["a"], {"project": ["a"], "fwctl": START}),
    ({"x": "a"}, {"x": "a", "fwctl": START})])
def test_an_initialize_command_is_joined(fwctl, host, old, new):
    assert init(fwctl, host, initializeCommand=old)["initializeCommand"] == new


def covers(config):
    """The mounts after the gate's, with the project's two paths left out."""
    return {mount.replace("type=bind,source=${localWorkspaceFolder}", "")
            .replace("target=${containerWorkspaceFolder}", "") for mount in config["mounts"][1:]}


def test_what_the_next_start_reads_is_read_only(fwctl, host):
    host.put("docker/Dockerfile", "FROM x")
    host.put("vars", "")
    config = init(fwctl, host, build={"dockerfile": "../docker/Dockerfile"},
                  runArgs=["--env-file", "vars"])
    assert covers(config) == {"/.devcontainer,/.devcontainer,readonly", "/vars,/vars,readonly",
                              "/docker,/docker", "/docker/Dockerfile,/docker/Dockerfile,readonly"}


def test_a_subfolder_of_a_repository_cannot_be_swapped(fwctl, host):
    host.put(".git/HEAD", "")
    path = host.put(f"a/b/{CONFIG}", "{}")
    for _ in range(2):
        result = fwctl("init", "--devcontainer", cwd=host.workspace / "a/b").check()
        assert "projects beside this one" in result.stderr
        assert covers(json.loads(path.read_text())) == {
            ",", "/..,/..", "/.devcontainer,/.devcontainer,readonly"}


def test_what_compose_reads_is_read_only_and_a_new_dotenv_stops_the_start(fwctl, host):
    host.put("compose.yaml", "services: {app: {build: app, env_file: [vars], volumes: ['.:/w']}}")
    host.put("app/Dockerfile", "FROM x")
    host.put("vars", "")
    init(fwctl, host, dockerComposeFile="../compose.yaml", service="app")
    host.put(".env", "FWCTL_SIDECAR_IMAGE=other.example/image")
    assert ".env is new" in fwctl("up", "--devcontainer").stderr
    fwctl("init", "--devcontainer").check()
    override = yaml.safe_load((host.workspace / ".devcontainer/fwctl.compose.yaml").read_text())
    assert {bind["target"]: "read_only" in bind
            for bind in override["services"]["app"]["volumes"][1:]} == {
        "/w/.devcontainer": True, "/w/compose.yaml": True, "/w/.env": True, "/w/vars": True,
        "/w/app": False, "/w/app/Dockerfile": True}


def test_an_older_compose_may_do_without_the_hook(fwctl, host):
    host.put("compose.yaml", "services: {app: {image: x}, db: {image: x}}")
    init(fwctl, host, dockerComposeFile="../compose.yaml", service="app")
    override = host.workspace / ".devcontainer/fwctl.compose.yaml"
    [hook] = [line for line in override.read_text().splitlines(True) if "post_start" in line]
    override.write_text(override.read_text().replace(hook, ""))
    fwctl("up", "--devcontainer").check()
    fwctl("down").check()


def bind(part, target, *options):
    return ",".join(["type=bind", "source=${localWorkspaceFolder}/" + part, f"target={target}",
                     *options])


def test_the_source_of_a_mount_is_pinned_once_and_a_link_there_stops_the_start(fwctl, host):
    host.put("docker/Dockerfile", "FROM x")
    own = [bind("a/b", "/b"), bind("docker", "/d"),
           bind("same", f"/workspaces/{host.workspace.name}/same", "ro")]
    config = init(fwctl, host, mounts=own, build={"dockerfile": "../docker/Dockerfile"})
    assert covers({"mounts": config["mounts"][len(own):]}) == {
        "/.devcontainer,/.devcontainer,readonly", "/a,/a", "/a/b,/a/b", "/docker,/docker",
        "/docker/Dockerfile,/docker/Dockerfile,readonly",
        "/docker/Dockerfile,target=/d/Dockerfile,readonly"}
    (host.workspace / "a").symlink_to(host.scratch)
    result = fwctl("up", "--devcontainer")
    assert result.status == 1 and "/a is a link" in result.stderr


def test_compose_pins_a_source_in_every_service_that_could_swap_it(fwctl, host):
    host.put("compose.yaml", "services: {app: {volumes: ['.:/w', './same:/w/same:z,ro']},"
                             " db: {volumes: ['./data:/data']}}")
    init(fwctl, host, dockerComposeFile="../compose.yaml", service="app")
    override = yaml.safe_load((host.workspace / ".devcontainer/fwctl.compose.yaml").read_text())
    assert [mount["target"] for mount in override["services"]["app"]["volumes"]
            if "read_only" not in mount] == ["/w/data"]


@pytest.mark.parametrize("part", [".devcontainer", ".devcontainer/x", ".devcontainer/.fwctl"])
def test_a_writable_mount_of_what_the_host_runs_is_refused(fwctl, host, part):
    init(fwctl, host, mounts=[bind(part, "/x", "readonly")])
    host.put("compose.yaml", f"services: {{app: {{volumes: ['./{part}:/x']}}}}")
    for settings in ({"mounts": [bind(part, "/x")]}, {"runArgs": ["-v", f"./{part}:/x"]},
                     {"dockerComposeFile": "../compose.yaml", "service": "app"}):
        host.put(CONFIG, json.dumps(settings))
        assert "make it read-only" in refusal(fwctl, host)


@pytest.mark.parametrize("misdeed, said", [
    ("echo {} >.devcontainer.json", "remove it"),
    ("git init -q; git config core.worktree ../..", "core.worktree")])
def test_what_would_mislead_the_tools_stops_the_start(fwctl, host, misdeed, said):
    init(fwctl, host)
    host.shell(misdeed, user=TESTER, cwd=host.workspace)
    result = fwctl("up", "--devcontainer")
    assert result.status == 1 and said in result.stderr


def test_a_named_policy_is_written_beside_the_containers(fwctl, host):
    own = host.put("fwctl.yaml", "network: {allow: [a.example]}\n")
    fwctl("init", "--devcontainer", "--policy", "other.yaml", "--force").check()
    fwctl("check", "--policy", "other.yaml").check()
    assert "a.example" in own.read_text() and START in (host.workspace / CONFIG).read_text()


def test_push_goes_into_the_containers_policy(fwctl, host):
    host.shell("git init -q; git remote add origin https://forge.example/a/b.git", user=TESTER,
               cwd=host.workspace)
    fwctl("init", "--devcontainer", "--push").check()
    assert policy(host)["secrets"] and "forge.example" in str(policy(host)["network"]["allow"])


def test_ports_move_to_the_policy(fwctl, host):
    config = init(fwctl, host, appPort=[3000, "81:80"],
                  runArgs=["-p", "127.0.0.1:5000:5000/tcp", "--publish=9", "--init"])
    assert "appPort" not in config and config["runArgs"][:2] == ["--init", "--network=none"]
    assert sorted(map(str, policy(host)["network"]["publish"])) == ["0:9", "3000", "5000", "81:80"]


@pytest.mark.parametrize("settings, dockerfile, user", [
    ({"containerUser": "a"}, "FROM x\nUSER b", "a"),
    ({"containerUser": "a", "remoteUser": "c"}, "", "c"),
    ({"runArgs": ["-u", "a"]}, "", "a"),
    ({}, "FROM x\nUSER root\nARG NAME=b\nuser \\\n  ${NAME}\n# USER c", "b"),
    ({}, "FROM x AS first\nUSER b\nFROM first", "b"),
    ({}, "FROM x AS first\nUSER b\nFROM y", None),
    ({}, "FROM mcr.microsoft.com/devcontainers/base\nUSER b", None),
])
def test_the_user_stays_who_it_was(fwctl, host, settings, dockerfile, user):
    host.put(".devcontainer/Dockerfile", dockerfile)
    config = init(fwctl, host, build={"dockerfile": "Dockerfile"}, **settings)
    assert (config["containerUser"], config.get("remoteUser")) == ("root", user)
    assert "-u" not in config["runArgs"]


def test_an_unknown_user_is_said(fwctl, host):
    host.put(CONFIG, '{"image": "base"}')
    assert "user is not known" in fwctl("init", "--devcontainer").check().stderr


@pytest.mark.parametrize("settings, said", [
    ({"privileged": True}, "privileged"),
    ({"runArgs": ["--privileged"]}, "--privileged"),
    ({"runArgs": ["--net", "host"]}, "--net=host"),
    ({"runArgs": ["--network=host"]}, "--network=host"),
    ({"runArgs": ["--pid=host"]}, "--pid=host"),
    ({"runArgs": ["--cap-add", "cap_sys_admin"]}, "cap_sys_admin"),
    ({"runArgs": ["--device=/dev:/dev"]}, "device /dev"),
    ({"capAdd": ["ALL"]}, "ALL"),
    ({"features": {"example/docker-outside-of-docker:1": {}}}, "docker-outside-of-docker"),
    ({"mounts": ["source=/var/run/docker.sock,target=/s,type=bind"]}, "engine's socket"),
    ({"runArgs": ["-v", "${localEnv:HOME}:/h:ro"]}, "home folder"),
    ({"mounts": [{"type": "bind", "source": "${localEnv:HOME}/.local", "target": "/l"}]}, "keys"),
    ({"workspaceMount": "type=bind,src=${localWorkspaceFolder}/..,dst=/w"}, "home folder"),
    ({"runArgs": ["--dns=198.51.100.1"]}, "network.resolvers"),
    ({"runArgs": ["--add-host", "a:198.51.100.1"]}, "--add-host"),
    ({"appPort": "53:53/udp"}, "53:53/udp"),
    ({"postStartCommand": f"if a; then b; {CALL}; fi"}, "cannot take out"),
    ({"runArgs": "--init"}, "must be an array"),
])
def test_what_would_undo_the_fence_is_refused(fwctl, host, settings, said):
    host.put(CONFIG, json.dumps(settings))
    before = files(host)
    result = fwctl("init", "--devcontainer", env={"HOME": host.home})
    assert result.status == 1 and said in result.stderr and files(host) == before, result


def test_a_secret_that_is_also_passed_in_is_refused(fwctl, host):
    host.put("fwctl.yaml", "network: {allow: [a.example]}\n"
                           "secrets: [{env: KEY, hosts: [a.example]}]\n")
    host.put(CONFIG, json.dumps({"containerEnv": {"KEY": "${localEnv:KEY}"}}))
    assert "KEY is a secret" in refusal(fwctl, host)


@pytest.mark.parametrize("text",
                         ['{"a": 1 "b": 2}', '{"a": 1, "a": 2}', "[]", "", "{} /* x", "{,}"])
def test_a_file_that_cannot_be_read_loses_nothing(fwctl, host, text):
    host.put(CONFIG, text)
    assert f"cannot read {CONFIG}" in refusal(fwctl, host)


def test_a_write_that_fails_undoes_the_others(fwctl, host):
    host.put(CONFIG, "{}")
    host.put("fwctl.yaml", "version: 1\n", mode=0o444)
    assert "cannot write fwctl.yaml" in refusal(fwctl, host)


@pytest.mark.parametrize("link, target", [
    (".devcontainer", "."), (".devcontainer/python", "."), (".devcontainer/fwctl", "."),
    (CONFIG, "devcontainer.json")])
def test_no_link_is_followed_out_of_the_project(fwctl, host, link, target):
    outside = host.put(host.scratch / "devcontainer.json", "{}")
    if "/" in link:
        host.put(".devcontainer/notes", "")
    (host.workspace / link).symlink_to(host.scratch / target)
    assert "link" in refusal(fwctl, host)
    assert list(host.scratch.iterdir()) == [outside] and outside.read_text() == "{}"


def test_other_places_for_the_configuration(fwctl, host):
    at_root = host.put(".devcontainer.json", "{}")
    assert f"move it to {CONFIG}" in refusal(fwctl, host)
    at_root.unlink()
    paths = [host.put(f".devcontainer/{name}/devcontainer.json", "{}") for name in "ab"]
    fwctl("init", "--devcontainer").check()
    assert all("../fwctl" in json.loads(path.read_text())["features"] for path in paths)
    assert not (host.workspace / CONFIG).exists()


def test_two_policies_and_a_copied_program_become_one_policy(fwctl, host):
    fwctl("init").check()
    fwctl("allow", "own.example").check()
    old = host.put(".devcontainer/fwctl.yaml", "version: 1\nuse: [go, claude-code]\nnetwork:\n"
                                               "  allow: ['*.a.example']\n  deny: [x.a.example]\n")
    program = host.put(".devcontainer/fwctl/fwctl", "program")
    config = init(fwctl, host, features={"./fwctl": {"allow": "b.example, c.example", "use": ""}})
    assert config["features"] == {"./fwctl": {"gate": "host"}}
    assert not old.exists() and not program.exists()
    names = ["own.example", "y.a.example", "b.example", "c.example", "api.anthropic.com"]
    assert allowed(fwctl, *names, "x.a.example") == names
    assert policy(host)["use"] == ["vscode", "go"]
    fwctl.run("--", "true").check()


@pytest.mark.parametrize("start", ["version: 1", '{"network": {"allow": ["a.example"]}}'])
@pytest.mark.parametrize("agent", ["claude-code", "codex", "copilot", "gemini", "opencode"])
def test_an_agents_preset_loses_no_rule(fwctl, host, agent, start):
    def network(*flags):
        return yaml.safe_load(fwctl("check", "--effective", *flags).check().stdout)["network"]

    host.put("fwctl.yaml", start)
    wanted = network("--use", "vscode", "--use", agent)
    host.put(".devcontainer/fwctl.yaml", f"use: [{agent}]")
    host.put(CONFIG, json.dumps({"features": {"./fwctl": {"use": agent}}}))
    said = fwctl("init", "--devcontainer").check().stderr
    assert all(f"not carried: port {port}" in said for port in wanted.pop("publish", []))
    assert network() == wanted and f"fwctl run --use {agent}" in said
    assert (host.workspace / "fwctl.yaml").read_text().count("fallback") == (agent == "codex")


@pytest.mark.parametrize("by_init", [True, False])
def test_a_carried_fallback_does_not_keep_its_host_from_being_allowed(fwctl, host, by_init):
    whole = "raw.githubusercontent.com:443"
    host.put(".devcontainer/fwctl.yaml", f"network: {{allow: ['{whole}']}}" if by_init else "")
    init(fwctl, host, features={"./fwctl": {"use": "codex"}})
    if not by_init:
        assert "do not bind" not in fwctl("allow", whole).check().stderr
    assert whole in policy(host)["network"]["allow"]


def test_an_option_that_is_no_string_is_not_dropped(fwctl, host):
    host.put(CONFIG, json.dumps({"features": {"./fwctl": {"allow": ["a.example"]}}}))
    assert '"allow" as one string' in refusal(fwctl, host)


@pytest.mark.parametrize("name, text", [
    (".devcontainer/fwctl.yaml", "network: {allow: [{host: a.example, methods: [GET]}]}"),
    (".devcontainer/fwctl.yaml", "network: {allow: [a.example, 'localhost:22']}"),
    ("fwctl.yaml", "network: {allow: [a.example]}")])
def test_what_a_clone_may_have_brought_is_kept_but_not_trusted(fwctl, host, name, text):
    host.put(name, text)
    assert "next: fwctl trust" in fwctl("init", "--devcontainer").check().stderr
    assert fwctl.run("--", "true").status != 0
    fwctl("trust", "--yes").check()
    assert "a.example" in fwctl("check", "--effective").check().stdout


@pytest.mark.parametrize("service, said", [
    ("{<<: *base, privileged: true}", "privileged"), ("{<<: [*wide]}", "network_mode: host"),
    ("{pid: host}", "pid: host"), ("{cap_add: [SYS_ADMIN]}", "SYS_ADMIN"),
    ("{volumes: ['${SOCKET:-/var/run/docker.sock}:/s']}", "engine's socket"),
    ("{extends: app}", "extends"), ("{ports: ['1-2:1-2']}", "1-2:1-2"), ("{a", "line ")])
def test_a_sibling_that_would_undo_the_fence_is_refused(fwctl, host, service, said):
    host.put("compose.yaml", "x-a: &base {image: base}\nx-b: &wide {network_mode: host}\n"
                             f"services:\n  app: *base\n  other: {service}\n")
    host.put(CONFIG, json.dumps({"dockerComposeFile": "../compose.yaml", "service": "app"}))
    assert said in refusal(fwctl, host)

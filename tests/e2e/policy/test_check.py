"""`check` and `explain`, which read a policy and send nothing."""

import json
import pathlib

import pytest

SCHEMA = pathlib.Path(__file__).resolve().parents[3] / "docs/policy.schema.json"

POLICY = """\
use: [github]
network:
  allow:
    - app.example
    - "*.cdn.example"
    - git.example:22
    - "[2001:db8::/32]:5432"
  deny:
    - up.cdn.example
"""

RISKY = """\
network:
  allow:
    - app.example
    - webhook.site
filesystem:
  write:
    - ../build
    - "~"
  sockets:
    - $RUNTIME
"""


def test_a_sound_policy_passes_a_strict_check(fwctl, host):
    host.put("p.yaml", POLICY)
    result = fwctl("check", "--strict", "p.yaml").check()
    assert "10 allow rules, 1 deny rule, 0 warnings" in result.stdout and result.stderr == ""


def test_warnings_give_file_and_line_and_fail_only_a_strict_check(fwctl, host):
    host.put("risky.yaml", RISKY)
    host.put("p.yaml", "use: [./risky.yaml]")
    arguments = ["check", "p.yaml", "--allow", "**"]
    lines = fwctl(*arguments, env={"RUNTIME": "/run/docker.sock"}).check().stderr.splitlines()
    assert {(line.split()[1].removeprefix("./"), line.split()[-1]) for line in lines} == {
        ("risky.yaml:4:", "[webhook]"), ("risky.yaml:8:", "[broad-write]"),
        ("risky.yaml:10:", "[runtime-socket]"), ("--allow:", "[any-host]")}
    assert fwctl(*arguments, "--strict").status == 1


def test_a_link_does_not_hide_a_broad_path(fwctl, host):
    host.put("p.yaml", "filesystem: {write: [settings]}")
    (host.workspace / "settings").symlink_to("/etc")
    assert "[broad-write]" in fwctl("check", "p.yaml").stderr


def test_a_path_cannot_drive_the_terminal(fwctl, host):
    host.put("p.yaml", r'filesystem: {sockets: ["/\e[2J/docker.sock"]}')
    assert r"/\u001b[2J/docker.sock" in fwctl("check", "p.yaml").stderr


@pytest.mark.parametrize("command", [["check"], ["explain", "app.example"]], ids=lambda c: c[0])
def test_an_untrusted_project_is_read_and_called_so(fwctl, host, command):
    host.put("fwctl.yaml", POLICY)
    result = fwctl(*command).check()
    assert "untrusted" in result.stderr and "fwctl.yaml" in result.stdout


def test_the_effective_policy_stands_alone(fwctl, host):
    flags = ["--policy", host.put("p.yaml", POLICY), "--allow", "pastebin.com"]
    merged = fwctl("check", "--effective", *flags).check().stdout
    assert all(name in merged for name in ["api.github.com", "app.example", "pastebin.com"])
    assert fwctl("check", "--effective", host.put("merged.yaml", merged)).check().stdout == merged


def test_the_schema_in_the_manual_is_current(fwctl):
    printed = fwctl("check", "--schema").check().stdout
    assert printed == SCHEMA.read_text(), "run: fwctl check --schema >docs/policy.schema.json"
    keys = json.loads(printed)["properties"]
    assert "pypi" in keys["use"]["items"]["anyOf"][0]["enum"]
    assert "ports" in keys["network"]["properties"]["allow"]["items"]["properties"]


@pytest.mark.parametrize("question, status, words", [
    ("APP.example.", 0, ["allowed app.example:443", "p.yaml:4", "tls"]),
    ("http://me:word@a.cdn.example/x?y=@z", 0, ["a.cdn.example:80", "*.cdn.example", "p.yaml:5"]),
    ("ssh://git@git.example/repo", 0, ["git.example:22", "p.yaml:6", "tcp"]),
    ("[2001:db8::1]:5432", 0, ["p.yaml:7", "tcp"]),
    ("api.github.com", 0, ["preset github", "takes uploads"]),
    ("up.cdn.example", 1, ["deny-rule", "p.yaml:9"]),
    ("app.example:22", 1, ["fwctl allow app.example:22 --policy p.yaml"]),
    ("https://app.example@other.example/", 1, ["denied other.example:443", "not-allowed"]),
    ("http://app.example:443/", 1, ["protocol", "p.yaml:4"]),
])
def test_a_verdict_comes_with_its_rule(fwctl, host, question, status, words):
    host.put("p.yaml", POLICY)
    result = fwctl("explain", "--policy", "p.yaml", question)
    assert result.status == status
    assert [word for word in words if word not in result.stdout] == []
    assert host.packets.all() == []


def test_a_denial_says_what_another_mode_does_with_it(fwctl):
    result = fwctl("explain", "--mode", "observe", "app.example")
    assert result.status == 1 and "let through" in result.stdout
    assert "let through" not in fwctl("explain", "--mode", "observe", "localhost:22").stdout


@pytest.mark.parametrize("arguments", [
    [], ["*.example"], ["a.example:0"], ["ftp://a.example"], ["https://a.example\\@b.example"],
    ["a.example", "--policy", "absent.yaml"],
], ids=str)
def test_a_bad_question_is_bad_usage(fwctl, arguments):
    result = fwctl("explain", *arguments)
    assert (result.status, result.stdout) == (2, "") and result.stderr.startswith("fwctl: ")


RESTRICTED = """\
network:
  allow:
    - {host: api.example, methods: [GET], paths: ["/repos/**"], upload: 10MiB}
    - {host: in.example, methods: [POST]}
secrets:
  - {env: KEY, file: /keys/api, hosts: [api.example], header: X-Key}
"""


@pytest.mark.parametrize("question, status, words", [
    ("api.example", 0, ["inspected", "GET on /repos/**", "10 MiB", "KEY, from /keys/api", "x-key"]),
    ("https://api.example/repos/a?b=../..", 0, ["judged for GET"]),
    ("http://api.example/repos/a", 0, ["KEY is not sent"]),
    ("https://api.example/repos/../user", 1, ["reason    path", "GET on /repos/**"]),
    ("https://api.example/repos/..%2fb", 1, ["different ways"]),
    ("https://in.example/", 1, ["reason    method", "POST on any path"]),
], ids=["host", "path", "plain-http", "other-path", "ambiguous-path", "method"])
def test_explain_shows_restrictions_and_judges_a_path(fwctl, host, question, status, words):
    result = fwctl("explain", "--policy", host.put("p.yaml", RESTRICTED), question)
    assert result.status == status
    assert [word for word in words if word not in result.stdout] == []

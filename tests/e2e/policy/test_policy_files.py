"""Policy files as people save them."""

import json
import os

import pytest

from lab.plan import TESTER
from lab.web import page

PLAIN = "network:\n  allow:\n    - allowed.example\n    - git.example:22\n"

SPELLINGS = {
    "crlf": PLAIN.replace("\n", "\r\n"),
    "bom": "\ufeff" + PLAIN,
    "utf-16": PLAIN.replace("\n", "\r\n").encode("utf-16"),
    "upper-case": PLAIN.upper(),
    "trailing-spaces": PLAIN.replace("\n", "  \n"),
    "blank-lines": PLAIN.replace("\n", "\n\n"),
    "comments": "# ours\n" + PLAIN.replace("\n", " # why\n"),
    "flow": "network: {allow: [git.example:22, allowed.example]}",
    "json": json.dumps({"network": {"allow": ["allowed.example", "git.example:22"]}}, indent="\t"),
}


def effective(fwctl, host, content):
    return fwctl("check", "--effective", host.put("p.yaml", content)).check().stdout


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_means_the_same(fwctl, host, spelling):
    assert effective(fwctl, host, PLAIN) == effective(fwctl, host, SPELLINGS[spelling])
    result = fwctl.run("--policy", "p.yaml", "--", "curl", "-sS", "https://allowed.example/")
    assert result.stdout == page("allowed.example")


@pytest.mark.parametrize("key, spellings, value", [
    ("memory", ["4g", "4GB", "4 GiB", "4096m"], "4294967296"),
    ("timeout", ["90", "90s", "1.5m"], "90000ms"),
    ("timeout", ["1h30m", "1h 30m", "5400"], "5400000ms"),
])
def test_sizes_and_times_take_any_usual_form(fwctl, host, key, spellings, value):
    for spelling in spellings:
        assert f"{key}: {value}\n" in effective(fwctl, host, f"limits:\n  {key}: {spelling}\n")


@pytest.mark.parametrize("line, cause, mend", [
    ("    - *.example.com", "as an alias", "in quotes"),
    ("\t- b.example", "tab", "indent with spaces"),
    ("  dney: []", 'unknown key "dney"', '"deny"'),
    ("    - bücher.example", "not ASCII", "xn--"),
], ids=["alias", "tab", "misspelt", "non-ascii"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_a_mistake_gets_its_line_cause_and_mend(fwctl, host, line, cause, mend, line_end):
    host.put("p.yaml", f"{PLAIN}{line}\n".replace("\n", line_end))
    checked, ran = fwctl("check", "p.yaml"), fwctl.run("--policy", "p.yaml", "--", "echo", "ran")
    assert (checked.status, checked.stdout, ran.status, ran.stdout) == (2, "", 125, "")
    for message in checked.stderr, ran.stderr:
        assert message.startswith("fwctl: p.yaml:5:") and cause in message and mend in message


def test_roots_add_up_and_start_at_the_file_that_names_them(fwctl, host):
    pem = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    ours, theirs = host.put("ca.pem", pem), host.put("team/ca.pem", pem)
    host.put("team/p.yaml", "network: {ca_file: ca.pem}")
    text = effective(fwctl, host, "use: [team/p.yaml]\nnetwork: {ca_file: ca.pem}")
    assert f'ca_file:\n    - "{ours}"\n    - "{theirs}"\n' in text
    assert effective(fwctl, host, text) == text
    host.put("ca.pem", "not PEM")
    assert "holds no PEM certificate" in fwctl("check", "p.yaml").stderr


@pytest.mark.parametrize("written, meant", [("~/key", "/homes/ann/key"), ("key", "{}/key")])
def test_a_later_secret_replaces_a_presets(fwctl, host, written, meant):
    host.put("p.yaml", "use: [codex-key]\n"
                       f"secrets: [{{env: CODEX_API_KEY, file: {written}, hosts: [a.example]}}]")
    text = fwctl("check", "--effective", "p.yaml", env={"HOME": "/homes/ann"}).check().stdout
    assert text.count('env: "CODEX_API_KEY"') == 1
    assert f'file: "{meant.format(host.workspace)}", hosts: ["a.example"]' in text


def test_a_secret_may_be_passed_but_not_set(fwctl):
    fwctl("check", "--use", "codex", "--use", "codex-key").check()
    result = fwctl.run("--use", "codex-key", "--env", "CODEX_API_KEY=made-up", "true")
    assert result.status == 125 and "is a secret" in result.stderr
    assert "made-up" not in result.stderr


@pytest.mark.parametrize("owner", [TESTER.uid, 0], ids=["own", "root's"])
@pytest.mark.parametrize("closed", [".config", ".config/fwctl", ".config/fwctl/fwctl.yaml"])
def test_a_users_policy_that_cannot_be_read_stops_the_start(fwctl, host, closed, owner):
    policy = host.put(host.home / ".config/fwctl/fwctl.yaml", "network: {deny: [a.example]}")
    os.chown(host.home / closed, owner, owner)
    os.chmod(host.home / closed, 0)
    run = fwctl.run("--", "echo", "ran", env={"HOME": host.home})
    assert (run.status, run.stdout) == (125, "")
    assert f'{policy}": Permission denied' in run.stderr


def test_a_users_policy_behind_a_loop_of_links_stops_the_start(fwctl, host):
    (host.home / ".config").symlink_to(".config")
    run = fwctl.run("--", "true", env={"HOME": host.home})
    assert run.status == 125 and "symbolic links" in run.stderr


def test_a_projects_policy_in_a_closed_folder_is_not_taken_for_absent(fwctl, host):
    policy = host.put("top/fwctl.yaml", "network: {deny: [a.example]}")
    below = host.put("top/below/file", "").parent
    script = f'chmod 0 .. && exec {fwctl.program} explain a.example'
    result = host.run("sh", "-c", script, user=TESTER, cwd=below)
    assert result.status == 2 and "Permission denied" in result.stderr
    assert str(policy.parent) in result.stderr


def test_another_users_closed_home_holds_no_policy_of_ours(fwctl, host):
    foreign = host.scratch / "foreign"
    (foreign / "below").mkdir(parents=True)
    foreign.chmod(0o700)
    script = f"cd {foreign}/below && exec setpriv --reuid={TESTER.uid} {fwctl.program} check"
    result = host.run("sh", "-c", script, env={"HOME": foreign, "PATH": "/usr/bin"}).check()
    assert "fwctl.yaml" not in result.stderr


def test_a_trusted_policy_in_another_users_closed_folder_stops_the_start(fwctl, host):
    fwctl("deny", "a.example").check()
    script = f"chown 0 . && chmod 700 . && exec setpriv --reuid={TESTER.uid} {fwctl.program} check"
    result = host.run("sh", "-c", script, cwd=host.workspace,
                      env={"HOME": host.home, "PATH": "/usr/bin"})
    assert result.status == 2 and "Permission denied" in result.stderr

"""Policy files as people save them."""

import json

import pytest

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
    assert text.count("CODEX_API_KEY") == 1
    assert f'file: "{meant.format(host.workspace)}", hosts: ["a.example"]' in text


def test_a_secret_may_be_passed_but_not_set(fwctl):
    fwctl("check", "--use", "codex", "--use", "codex-key").check()
    result = fwctl.run("--use", "codex-key", "--env", "CODEX_API_KEY=made-up", "true")
    assert result.status == 125 and "is a secret" in result.stderr
    assert "made-up" not in result.stderr

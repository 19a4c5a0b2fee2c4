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

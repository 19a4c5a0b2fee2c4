"""What explain, check and trust show of roles and of a parent proxy."""

import pytest

POLICY = """\
network:
  allow: [app.example]
  parent: http://ann:sesame@proxy.corp.example:3128
roles:
  ci:
    allow: [git.example]
    deny: [app.example]
revoked: [agent-7]
"""


@pytest.fixture(autouse=True)
def project(host):
    host.put("fwctl.yaml", POLICY)


@pytest.mark.parametrize("arguments, status, words", [
    (["git.example"], 1, "not-allowed"),
    (["--role", "ci", "git.example"], 0, "role      ci"),
    (["--role", "ci", "app.example"], 1, "deny-rule"),
    (["--role", "cd", "app.example"], 0, 'no role "cd"'),
])
def test_explain_answers_for_a_role(fwctl, arguments, status, words):
    result = fwctl("explain", *arguments)
    assert result.status == status and words in result.stdout + result.stderr, result


@pytest.mark.parametrize("arguments, lines", [
    (["trust", "--yes"], ["proxy.corp.example:3128", "+ roles.ci.allow: git.example",
                          "+ revoked: agent-7"]),
    (["check", "--effective"], ['parent: "http://proxy.corp.example:3128"']),
    (["check"], ["role ci: 1 more allow rule, 1 more deny rule"]),
])
def test_roles_and_the_parent_are_shown_without_the_password(fwctl, arguments, lines):
    result = fwctl(*arguments).check()
    said = result.stdout + result.stderr
    assert all(line in said for line in lines) and "sesame" not in said, said

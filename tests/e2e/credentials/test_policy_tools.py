"""The credential keys under `check`, `explain`, the editing commands and the log's readers."""

import json

import pytest

from lab.fwctl import allowing

GIT = {"host": "forge.example:443", "git": {"repos": ["acme/app"], "push": ["agent/**"]}}
API = "api.forge.example:443"
SECRET = {"env": "TOKEN", "command": ["gh", "auth", "token"], "hosts": ["forge.example"]}
FOR_BOTH = {"secrets": [{**SECRET, "hosts": ["forge.example", "api.forge.example"]}]}


@pytest.fixture
def check(fwctl, host):
    return lambda policy, *flags: fwctl("check", *flags, host.put("p.yaml", json.dumps(policy)))


@pytest.mark.parametrize("policy, words", [
    ({"ssh": {"hosts": ["*.forge.example"]}}, "not one host's name"),
    ({"ssh": {"hosts": ["192.0.2.1"]}}, "not one host's name"),
    ({"ssh": {"hosts": ["git@forge.example"]}}, "has a user name"),
    ({"ssh": {"hosts": ["ssh://forge.example"]}}, "takes no URL"),
    ({"ssh": {"sign": ["git, file"]}}, "not a signature's namespace"),
    ({"ssh": {"sign": "git"}}, "takes a list"),
    ({"browser": ["**"]}, "any page"),
    ({"browser": ["192.0.2.1"]}, "is an address"),
    ({"browser": ["localhost:3000"]}, "localhost"),
    ({"browser": ["https://login.example/"]}, "takes no URL"),
], ids=str)
def test_a_bad_value_is_explained(check, policy, words):
    result = check(policy)
    assert result.status == 2 and words in result.stderr


def test_spelling_and_order_change_nothing(check):
    def effective(hosts, sign, pages):
        return check({"ssh": {"hosts": hosts, "sign": sign}, "browser": pages},
                     "--effective").check().stdout

    assert (effective(["B.example.", "a.example:2222"], ["git", "file", "git"], ["*.C.example"])
            == effective(["a.example:2222", "b.example"], ["file", "git"], ["*.c.example"]))


@pytest.mark.parametrize("rules, keys, name", [
    (["forge.example:22"], {}, "git-bypass"),
    (["forge.example:2222"], {"ssh": {"hosts": ["forge.example:2222"]}}, "git-bypass"),
    ([API], FOR_BOTH, "git-bypass"),
    ([{"host": API, "methods": ["POST"], "paths": ["/graphql"]}], FOR_BOTH, "git-bypass"),
    ([{"host": GIT["host"], "paths": ["/api/**"]}], {}, "git-bypass"),
    (["forge.example:8443"], {}, "git-bypass"),
    ([{**GIT, "git": {"repos": ["acme/*"], "push": ["**"]}}], {}, "git-bypass"),
    ([], {"filesystem": {"sockets": ["$SSH_AUTH_SOCK"]}}, "git-bypass"),
    ([], {"roles": {"ci": {"allow": ["forge.example:22"]}}}, "git-bypass"),
    ([], {"ssh": {"hosts": ["other.example"]}}, "unused-ssh-host"),
    (["other.example:22"], {"ssh": {"hosts": ["other.example"], "sign": ["git"]}}, None),
    (["forge.example"], {}, None),
    ([{"host": API, "inspect": True}], {}, None),
    ([{"host": API, "methods": ["GET"]}], FOR_BOTH, None),
    ([{"host": API, "methods": ["POST"], "paths": ["/repos/acme/app/pulls"]}], FOR_BOTH, None),
    ([{**GIT, "git": {"repos": ["acme/docs"], "push": ["**"]}}], {}, None),
], ids=str)
def test_check_warns_of_another_way_to_the_branches(check, rules, keys, name):
    said = check(allowing(GIT, *rules, **{"secrets": [SECRET], **keys})).check().stderr
    assert f"[{name}]" in said and "p.yaml:1: warning" in said if name else said == ""


@pytest.mark.parametrize("path, status", [
    ("acme/app", 0), ("acme/app.git", 0), ("acme/app.git/info/refs?service=git-upload-pack", 0),
    ("acme/other.git", 1), ("acme/app/issues", 1)])
def test_explain_judges_a_remote(fwctl, host, path, status):
    policy = host.put("p.yaml", json.dumps(allowing(GIT, secrets=[SECRET])))
    result = fwctl("explain", "--policy", policy, f"https://forge.example/{path}")
    assert result.status == status and "fetch acme/app; push agent/**" in result.stdout
    assert status or "from running gh" in result.stdout


def test_edits_neither_damage_nor_widen_a_git_rule(fwctl, host):
    text = ("network:\n  allow:\n    - host: forge.example\n"
            '      git: {repos: [acme/app], push: ["agent/**"]}\n')
    path = host.put("p.yaml", text)

    def edit(*words):
        return fwctl(words[0], "--policy", path, *words[1:])

    removal = edit("remove", "forge.example")
    assert removal.status == 1 and "kept the restricted rule" in removal.stderr
    assert "does not lift" in edit("allow", "forge.example:443").check().stderr
    assert "does not bind port 22" in edit("allow", "forge.example:22").check().stderr
    edit("deny", "other.example").check()
    assert path.read_text().startswith(text)
    assert edit("explain", "https://forge.example/acme/other").status == 1


RECORDS = [
    {"event": "ssh", "action": "login", "key": "SHA256:abc", "host": "forge.example",
     "user": "git", "verdict": "allow"},
    {"event": "ssh", "action": "sign", "namespace": "file", "verdict": "deny",
     "reason": "ssh-namespace"},
    {"event": "browser", "host": "login.example", "path": "/authorize", "port": 8765,
     "verdict": "allow"},
    {"event": "browser", "host": "other.example", "path": "/", "verdict": "deny",
     "reason": "not-allowed"},
    {"event": "request", "method": "POST", "host": "forge.example", "port": 443,
     "path": "/acme/app.git/git-receive-pack", "refs": ["refs/heads/main"], "verdict": "deny",
     "reason": "git-ref", "detail": "main is not listed"},
]


def test_the_logs_readers_show_uses_of_credentials(fwctl, host):
    log = host.put("log.jsonl", "".join(
        json.dumps({"v": 1, "seq": seq, "sandbox": "abcdef", **record}) + "\n"
        for seq, record in enumerate(RECORDS)))

    lines = fwctl("log", log).stdout.splitlines()
    assert "login as git; key SHA256:abc" in lines[0] and "namespace file" in lines[1]
    assert "login.example " in lines[2] and "redirect to localhost:8765" in lines[2]
    assert "reason git-ref" in lines[4] and "refs refs/heads/main" in lines[4]

    report = fwctl("report", "--markdown", log).check().stdout
    uses = report.split("Credentials")[1]
    for words in ["git@forge.example", "ssh-namespace", "login.example/authorize",
                  "forge.example/acme/app.git refs/heads/main"]:
        assert words in uses
    assert "fwctl allow" not in report

    learnt = fwctl("learn", log).stdout
    assert "paths, git or upload" in learnt and ".example" not in learnt

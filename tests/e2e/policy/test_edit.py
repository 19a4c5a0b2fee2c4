"""`fwctl allow`, `deny` and `remove`."""

import os

import pytest

from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.plan import ALLOWED, OTHER, TESTER

PLAIN = "network:\n  allow:\n    - a.test\n"

# Each text, and what `fwctl allow b.test` makes of it.
ADDITIONS = {
    "block": ("# é\nnetwork:\n  allow:\n    - a.test  # why\n\n  # next\n  deny: []\n",
              "# é\nnetwork:\n  allow:\n    - a.test  # why\n    - b.test\n\n"
              "  # next\n  deny: []\n"),
    "no-indent": ("Network:\n    ALLOW:\n    - 'a.test'",
                  "Network:\n    ALLOW:\n    - 'a.test'\n    - 'b.test'"),
    "after-map": ("network:\n allow:\n  - host: a.test\n    ports: [1]\n",
                  "network:\n allow:\n  - host: a.test\n    ports: [1]\n  - b.test\n"),
    "windows": ("\ufeffnetwork:\r\n  allow:\r\n    - a.test\r\n",
                "\ufeffnetwork:\r\n  allow:\r\n    - a.test\r\n    - b.test\r\n"),
    "flow": ("network: {allow: [a.test]} # x\n", "network: {allow: [a.test, b.test]} # x\n"),
    "flow-lines": ("network:\n  allow: [\n    a.test, # why\n  ]\n",
                   "network:\n  allow: [\n    a.test, # why\n    b.test,\n  ]\n"),
    "json": ('{\n\t"network": {\n\t\t"allow": [\n\t\t\t"a.test"\n\t\t]\n\t}\n}',
             '{\n\t"network": {\n\t\t"allow": [\n\t\t\t"a.test",\n\t\t\t"b.test"\n\t\t]\n\t}\n}'),
}

# The same, where a list has to be made.
BEGINNINGS = {
    "empty": ("", "network:\n  allow:\n    - b.test\n"),
    "comment": ("# x", "# x\nnetwork:\n  allow:\n    - b.test\n"),
    "markers": ("---\n...\n", "---\nnetwork:\n  allow:\n    - b.test\n...\n"),
    "no-section": ("limits:\n    pids: 9\n",
                   "limits:\n    pids: 9\nnetwork:\n    allow:\n        - b.test\n"),
    "null-section": ("network: ~ # x\nversion: 1\n",
                     "network: # x\n  allow:\n    - b.test\nversion: 1\n"),
    "null-list": ("network:\n  allow:", "network:\n  allow:\n    - b.test"),
    "empty-list": ("network:\n  allow: []\n", "network:\n  allow: [b.test]\n"),
    "empty-json": ("{}", '{"network": {"allow": ["b.test"]}}'),
    "null-json": ('{"network": null}', '{"network": {"allow": ["b.test"]}}'),
}

# Each text, and what `fwctl remove b.test` makes of it.
REMOVALS = {name: (after, before) for name, (before, after) in ADDITIONS.items()} | {
    "spellings": ("network:\n  allow: [B.Test., a.test, {host: b.test}]\n  deny:\n  - b.test\n",
                  "network:\n  allow: [a.test]\n  deny:\n"),
    "map": ("network:\n  allow:\n    # kept\n    - host: b.test\n      ports: [1, 2]\n    - a.test",
            "network:\n  allow:\n    # kept\n    - a.test"),
}


@pytest.fixture
def policy(host):
    return host.workspace / "fwctl.yaml"


@pytest.mark.parametrize("command, cases", [("allow", ADDITIONS | BEGINNINGS),
                                            ("remove", REMOVALS)], ids=["allow", "remove"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_only_the_rule_changes(fwctl, host, command, cases, encoding):
    for name, (before, after) in cases.items():
        path = host.put(f"{name}.yaml", before.encode(encoding))
        fwctl(command, "--policy", path, "b.test").check()
        assert path.read_bytes().decode(encoding if before else "utf-8") == after, name


def test_rules_are_quoted_where_yaml_needs_it(fwctl, policy):
    fwctl("allow", "*.a.test", "[2001:db8::1]:22", "null", "https://B.test:9/", "c.test:22").check()
    assert policy.read_text().split("    - ")[1:] == [
        '"*.a.test"\n', '"[2001:db8::1]:22"\n', '"null"\n', '"https://b.test:9"\n',
        "c.test:22\n"]


def test_a_live_sandbox_follows_each_edit(fwctl):
    fwctl("allow", ALLOWED.name).check()
    sandbox = fwctl.sandbox()
    assert passes(sandbox, OTHER.name) == NOWHERE
    fwctl("allow", OTHER.name).check()
    assert passes(sandbox, OTHER.name) == EVERYWHERE
    fwctl("remove", OTHER.name).check()
    fwctl("deny", ALLOWED.name).check()
    assert (passes(sandbox, OTHER.name), passes(sandbox, ALLOWED.name)) == (NOWHERE, NOWHERE)


def test_an_edit_does_not_make_a_policy_trusted(fwctl, host):
    host.put("fwctl.yaml", PLAIN)
    assert "not trusted" in fwctl("allow", "b.test").check().stderr
    assert "not trusted" in fwctl("allow", "--policy", "fwctl.yaml", "c.test").check().stderr
    assert fwctl.run("--", "true").status == 125


def test_an_edit_to_an_included_file_keeps_trust(fwctl, host):
    host.put("fwctl.yaml", "use: [./team.yaml]\n")
    host.put("team.yaml", PLAIN)
    fwctl("trust").check()
    fwctl("allow", "--policy", "team.yaml", "b.test").check()
    fwctl.run("--", "true").check()


@pytest.mark.parametrize("text, arguments, words", [
    (PLAIN, ["allow", "b.test", ".c.test"], "ambiguous"),
    (PLAIN, ["allow", "b.test", "--use", "githib"], "write github"),
    (PLAIN, ["allow", "--from", "cpan"], "--from takes"),
    (PLAIN, ["deny"], "name a rule"),
    (PLAIN, ["remove", "a.test", "a b"], "holds a space"),
    ("netwrok: {}\n", ["allow", "b.test"], "fwctl.yaml:1:1"),
])
def test_bad_input_changes_nothing(fwctl, host, text, arguments, words):
    path = host.put("fwctl.yaml", text)
    result = fwctl(*arguments)
    assert (result.status, path.read_text()) == (2, text)
    assert words in result.stderr
    assert os.listdir(host.workspace) == ["fwctl.yaml"]


def test_it_says_when_an_edit_does_less_than_it_seems(fwctl, policy):
    fwctl("deny", "**.a.test").check()
    assert "still beats" in fwctl("allow", "x.a.test", "--use", "github").check().stderr
    text = policy.read_text()
    assert "already" in fwctl("allow", "X.a.test.", "--use", "GitHub").check().stderr
    result = fwctl("remove", "github.com")
    assert (result.status, policy.read_text()) == (1, text)
    assert "comes from preset github" in result.stderr
    fwctl("remove", "github").check()
    assert "github" not in policy.read_text()


def test_no_concurrent_edit_is_lost(fwctl, policy):
    names = [f"h{number}.test" for number in range(16)]
    for process in [fwctl.spawn("allow", name) for name in names]:
        process.wait().check()
    assert sorted(policy.read_text().split()[5::2]) == sorted(names)
    fwctl.run("--", "true").check()


def test_mode_and_owner_are_kept(fwctl, fences, host):
    path = host.put("fwctl.yaml", PLAIN, 0o640)
    fences.as_root("allow", "--policy", path, "b.test").check()
    assert "b.test" in path.read_text()
    assert (path.stat().st_mode & 0o777, path.stat().st_uid) == (0o640, TESTER.uid)
    path.chmod(0o444)
    assert fwctl("allow", "c.test").status == 1


def test_a_link_out_of_the_project_is_followed_only_if_named(fwctl, host, policy):
    target = host.put(host.scratch / "other.yaml", PLAIN)
    policy.symlink_to(target)
    assert "is a link" in fwctl("allow", "b.test").stderr
    assert target.read_text() == PLAIN
    fwctl("allow", "--policy", policy, "b.test").check()
    assert policy.is_symlink() and "b.test" in target.read_text()


# The client, its files (from the home), its variables, and the rules that they give.
SETTINGS = {
    "npmrc": ("npm", {".npmrc": "; registry=https://old.test/\n"
                                "registry = https://me:SECRET@a.test/SECRET\n"
                                "@org:registry=https://b.test:4873/\n"
                                "@bad:registry=https://SECRET/x@c.test/\n"
                                "//a.test/:_authToken=https://SECRET.test\n"},
              {}, ['"https://b.test:4873"', "a.test:443"]),
    "npm-variable": ("npm", {".npmrc": "registry=https://old.test/\n"},
                     {"npm_config_registry": "http://127.0.0.1:4873"}, ["localhost:4873"]),
    "npm-default": ("npm", {"n/bin/npm": "",
                            "n/node_modules/@npmcli/config/lib/definitions/definitions.js":
                            "new Definition('registry', {\n  default: 'https://a.test/',\n"},
                    {}, ["a.test:443"]),
    "pip": ("pip", {".config/pip/pip.conf": "[global]\nproxy = http://no.test\n"
                                            "extra-index-url =\n  https://b.test/simple?x=1\n"
                                            "index-url: https://a.test/simple\n"},
            {}, ["b.test:443", "a.test:443"]),
    "conda": ("conda", {".condarc": "channels:\n- forge\n- https://b.test/t/SECRET/x # y\n"
                                    "proxy_servers:\n  http: http://no.test\n"
                                    "channel_alias: https://a.test\n"},
              {}, ["b.test:443", "a.test:443"]),
    "apt": ("apt", {"/etc/apt/sources.list": "#deb http://no.test x\n"
                                             "deb [arch=all] http://a.test/d x # http://no.test\n",
                    "/etc/apt/sources.list.d/x.sources": "URIs: https://b.test\n https://c.test\n\n"
                                                         "URIs: https://no.test\nEnabled: no\n"},
            {}, ["a.test:80", "b.test:443", "c.test:443"]),
}


@pytest.fixture
def bare_host(host):
    """A host with none of the real machine's settings for package clients."""
    host.shell("cd /etc; rm -rf apt conda npmrc pip.conf xdg/pip; mkdir -p apt/sources.list.d")
    return host


@pytest.mark.parametrize("client, files, variables, rules", SETTINGS.values(), ids=SETTINGS)
def test_from_takes_hosts_and_ports_alone(fwctl, bare_host, policy, client, files, variables,
                                          rules):
    for name, text in files.items():
        if name.startswith("/"):
            bare_host.write(name, text)
        else:
            bare_host.put(bare_host.home / name, text, 0o755)
    result = fwctl("allow", "--from", client, env={"PATH": f"{bare_host.home}/n/bin"} | variables)
    assert "secret" not in result.check().stderr.lower()
    assert policy.read_text().split()[5::2] == rules


@pytest.mark.parametrize("npmrc", ["", "registry=http://localhost:5432/\n"])
def test_from_says_when_it_has_nothing_to_allow(fwctl, bare_host, policy, npmrc):
    bare_host.put(".npmrc", npmrc)
    result = fwctl("allow", "--from", "npm")
    assert result.status == 1 and "found no registry" in result.stderr
    assert not policy.exists()


RESTRICTED = "network:\n  allow:\n    - {host: '*.a.test', methods: [GET]}\n"


def test_allow_says_what_becomes_of_a_restriction(fwctl, policy, host):
    host.put("fwctl.yaml", RESTRICTED)
    assert "does not lift" in fwctl("allow", "*.a.test").check().stderr
    assert policy.read_text() == RESTRICTED
    assert "no longer bind" in fwctl("allow", "b.a.test").check().stderr
    assert policy.read_text() == RESTRICTED + "    - b.a.test\n"
    assert "do not bind port 8443" in fwctl("allow", "c.a.test:8443").check().stderr
    assert "bind" not in fwctl("allow", "c.b.test:8443").check().stderr


def test_remove_keeps_a_restricted_rule(fwctl, policy, host):
    host.put("fwctl.yaml", RESTRICTED + "    - '*.a.test'\n")
    result = fwctl("remove", "*.a.test")
    assert result.status == 1 and "kept the restricted rule" in result.stderr
    assert policy.read_text() == RESTRICTED


def test_a_dev_containers_policy_is_edited_too(fwctl, host):
    inner = host.put(".devcontainer/fwctl.yaml", PLAIN)
    below = host.put("src/file", "").parent
    fwctl("allow", "b.test", cwd=below).check()
    assert inner.read_text() == PLAIN + "    - b.test\n"
    assert list(host.workspace.rglob("fwctl.yaml")) == [inner]

    outer = host.put("fwctl.yaml", PLAIN)
    for command, is_there in [("allow", True), ("remove", False), ("deny", True)]:
        fwctl(command, "d.test").check()
        assert ["d.test" in path.read_text() for path in (inner, outer)] == [is_there] * 2
    fwctl("allow", "--policy", outer, "e.test").check()
    assert [fwctl("remove", "e.test").status for _ in range(2)] == [0, 1]
    outer.write_text(PLAIN)

    fwctl("trust").check()
    denied = fwctl("run", "--", "getent", "hosts", OTHER.name)
    assert f"fwctl allow {OTHER.name} --policy {outer}" in denied.stderr
    fwctl("allow", "--policy", outer, OTHER.name).check()
    fwctl("run", "--", "getent", "hosts", OTHER.name).check()

    host.put(".devcontainer/devcontainer.json", '{"initializeCommand": "fwctl up --devcontainer"}')
    fwctl("allow", "c.test").check()
    assert "c.test" in outer.read_text() and "c.test" not in inner.read_text()


def test_a_linked_devcontainer_folder_does_not_lead_an_edit_away(fwctl, host):
    elsewhere = host.put(host.scratch / "fwctl.yaml", PLAIN)
    (host.workspace / ".devcontainer").symlink_to(host.scratch)
    fwctl("allow", "b.test").check()
    assert elsewhere.read_text() == PLAIN

"""`fwctl init`."""

import json

import pytest


@pytest.fixture(autouse=True)
def no_client_is_set_up(host):
    host.shell("cd /etc; rm -rf apt conda npmrc pip.conf xdg/pip")


def allowed(fwctl, *hosts):
    return [name for name in hosts if fwctl("explain", name).status == 0]


def test_an_empty_project_gets_a_trusted_policy_that_allow_adds_to(fwctl):
    assert "next: fwctl run" in fwctl("init").check().stderr
    fwctl("allow", "a.test", "--use", "go").check()
    fwctl.run("--", "true").check()
    assert allowed(fwctl, "a.test", "b.test") == ["a.test"]


def test_it_reads_lockfiles_remotes_and_the_users_registries(fwctl, host):
    host.put("package-lock.json", json.dumps({"packages": {"x": {
        "resolved": "https://me:SECRET@lock.test/@org/x.tgz", "url": "https://sponsor.test/"}}}))
    host.put("Cargo.lock", 'source = "registry+https://index.test/"\n')
    host.put("requirements.txt", "--index-url https://wheels.test/simple\n")
    host.put(".git/config", '[remote "a"]\nurl = git@forge.test:x/y\n'
                            '[remote "b"]\nurl = https://SECRET@github.com/x/y\n')
    host.put(host.home / ".npmrc", "registry=https://mirror.test:4873/\n")
    shown = fwctl("init").check().stdout
    assert shown == (host.workspace / "fwctl.yaml").read_text()
    assert "secret" not in shown.lower()
    wanted = ["lock.test", "wheels.test", "forge.test:22", "api.github.com", "mirror.test:4873",
              "static.crates.io"]
    assert allowed(fwctl, *wanted, "sponsor.test", "index.test", "forge.test") == wanted


def test_a_clone_cannot_open_local_hosts_or_write_settings(fwctl, host):
    local = ["localhost:5432", "10.0.0.1", "db.internal", "a.test:25"]
    urls = [f"https://{name}/" for name in local + ["**", "*.b.test", "c.test\x1b[2J\nmode: ask"]]
    host.put("yarn.lock", "".join(f'  resolved "{url}"\n' for url in urls))
    shown = fwctl("init").check().stdout
    assert "# - db.internal:443" in shown
    assert not any(text in shown for text in ["*", "\x1b", "mode"])
    assert allowed(fwctl, *local, "x.b.test") == []


def test_agents_are_suggested_and_not_granted(fwctl, host):
    for name in ("claude", "codex"):
        host.put(host.home / "bin" / name, "", 0o755)
    shown = fwctl("init", env={"PATH": f"{host.home}/bin"}).check().stdout
    assert "--use claude-code -- claude" in shown and "--use codex -- codex" in shown
    assert "gemini" not in shown
    assert allowed(fwctl, "api.anthropic.com") == []


def test_only_force_replaces_a_policy(fwctl, host):
    path = host.put("fwctl.yaml", "# mine\n")
    assert (fwctl("init").status, path.read_text()) == (1, "# mine\n")
    fwctl("init", "--force").check()
    assert "mine" not in path.read_text()
    fwctl.run("--", "true").check()


def test_force_does_not_write_through_a_link(fwctl, host):
    target = host.put(".git/config", "# mine\n")
    (host.workspace / "fwctl.yaml").symlink_to(target)
    assert (fwctl("init", "--force").status, target.read_text()) == (1, "# mine\n")

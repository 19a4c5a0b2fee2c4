"""The presets: listing them, and what one gives a sandbox."""

import pathlib

import pytest

REPOSITORY = pathlib.Path(__file__).resolve().parents[3]
FILES = {path.stem: path for path in (REPOSITORY / "policies/presets").glob("*.yaml")}
AGENTS = {"claude-code": "ANTHROPIC_API_KEY", "codex": "CODEX_API_KEY", "gemini": "GEMINI_API_KEY",
          "copilot": "COPILOT_GITHUB_TOKEN"}


def test_every_preset_is_listed_with_its_mark(fwctl):
    table, notes = fwctl("presets").check().stdout.split("\n\n")
    marks = {line.split()[0]: line.split()[1] == "uploads" for line in table.splitlines()}
    assert marks == {name: "# uploads: " in path.read_text() for name, path in FILES.items()}
    assert "model-labelled" in notes and "not confirmed" in notes


def test_every_preset_is_in_the_manual():
    manual = (REPOSITORY / "docs/presets.md").read_text()
    assert [name for name in FILES if f"| `{name}` |" not in manual] == []


def test_a_printed_preset_is_the_policy_that_it_stands_for(fwctl, host):
    printed = fwctl("presets", "Claude-Code").check().stdout
    assert printed.startswith(FILES["claude-code"].read_text())
    copy = fwctl("check", "--effective", host.put("copy.yaml", printed)).check()
    assert copy.stdout == fwctl("check", "--effective", "--use", "claude-code").check().stdout


@pytest.mark.parametrize("command", [["presets"], ["check", "--use"]], ids=["presets", "use"])
def test_a_misspelt_preset_gets_the_nearest(fwctl, command):
    result = fwctl(*command, "rubygem")
    assert (result.status, result.stdout) == (2, "")
    assert 'no preset "rubygem"; write rubygems' in result.stderr


def test_a_preset_lets_its_hosts_resolve_and_no_others(fwctl, internet):
    internet.dns.set("pypi.org", "A 203.0.113.80")
    lookup = ["getent", "ahostsv4", "pypi.org"]
    assert fwctl.run("--use", "rust", "--", *lookup).status != 0
    assert "pypi.org" not in internet.dns.names()
    assert "203.0.113.80" in fwctl.run("--use", "pypi", "--", *lookup).check().stdout


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_gets_its_own_key_and_no_other(fwctl, agent):
    keys = dict.fromkeys([*AGENTS.values(), "GITHUB_TOKEN"], "made-up")
    lines = fwctl.run("--use", agent, "--", "env", env=keys).check().stdout.splitlines()
    assert [line for line in lines if "made-up" in line] == [f"{AGENTS[agent]}=made-up"]


def test_an_agent_keeps_a_home_of_its_own(fwctl):
    fwctl.run("--use", "claude-code", "--", "sh", "-c", "echo kept >~/login").check()
    read = ["sh", "-c", "cat ~/login"]
    assert fwctl.run("--use", "claude-code", "--", *read).stdout == "kept\n"
    assert fwctl.run("--use", "gemini", "--", *read).status == 1


def test_the_browser_reaches_a_login_port(fwctl, host):
    sandbox = fwctl.sandbox("--use", "codex")
    with sandbox.socket() as server, host.socket() as browser:
        server.bind(("127.0.0.1", 1455))
        server.listen()
        browser.connect(("127.0.0.1", 1455))
        browser.sendall(b"code")
        with server.accept()[0] as callback:
            assert callback.recv(4) == b"code"


def test_a_second_sandbox_starts_without_a_login_port_that_is_taken(fwctl):
    fwctl.sandbox("--use", "codex")
    second = fwctl.run("--use", "codex", "true").check()
    assert "port 1455 is taken" in second.stderr
    assert second.log.records(event="start", published=[])


@pytest.mark.parametrize("agent", AGENTS)
def test_an_entry_point_runs_under_an_agents_preset(fences, agent):
    variable = AGENTS[agent]
    result = fences.as_root("up", "--use", agent, "--user", "tester", "--", "printenv", variable,
                            env={variable: "made-up"})
    assert result.check().stdout == "made-up\n"


def test_up_takes_the_hosts_of_agents(fences, internet):
    internet.dns.set("chatgpt.com", "A 203.0.113.80")
    fence = fences.make("shared")
    fence.write(f"use: [{', '.join(AGENTS)}]")
    fence.start()
    assert "203.0.113.80" in fence.place.run("getent", "ahostsv4", "chatgpt.com").check().stdout


@pytest.mark.parametrize("agent", AGENTS)
def test_a_key_preset_makes_the_agents_key_a_secret(fwctl, agent):
    text = fwctl("check", "--strict", "--effective", "--use", f"{agent}-key").check().stdout
    assert f'- {{env: "{AGENTS[agent]}", hosts' in text and text.count(AGENTS[agent]) == 1


@pytest.mark.parametrize("url, status", [
    ("https://github.com/acme/app.git/info/refs?service=git-upload-pack", 0),
    ("https://github.com/acme/app.git/git-receive-pack", 1),
    ("https://api.github.com/", 1),
    ("ssh://git@github.com/acme/app.git", 1),
], ids=["refs", "push", "api", "ssh"])
def test_the_fetch_preset_admits_only_fetches(fwctl, url, status):
    assert fwctl("explain", "--use", "github-fetch", url).status == status

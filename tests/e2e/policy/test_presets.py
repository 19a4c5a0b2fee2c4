"""The presets: listing them, and what one gives a sandbox."""

import pathlib

import pytest

from lab.fwctl import allowing
from lab.plan import ALLOWED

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
    assert f'- {{env: "{AGENTS[agent]}", hosts' in text
    assert f'- "{AGENTS[agent]}"' not in text


@pytest.mark.parametrize("url, status", [
    ("https://github.com/acme/app.git/info/refs?service=git-upload-pack", 0),
    ("https://github.com/acme/app.git/git-receive-pack", 1),
    ("https://api.github.com/", 1),
    ("ssh://git@github.com/acme/app.git", 1),
], ids=["refs", "push", "api", "ssh"])
def test_the_fetch_preset_admits_only_fetches(fwctl, url, status):
    assert fwctl("explain", "--use", "github-fetch", url).status == status


WRAPPER = "https://github.com/gradle/gradle-distributions/releases/download/v9/gradle.zip"
MODULE = "https://storage.googleapis.com/proxy-golang-org-prod/module.zip"
REFS = "https://github.com/acme/app.git/info/refs"


@pytest.mark.parametrize("flags, url, status", [
    ("--use gradle", WRAPPER, 0),
    ("--use gradle", REFS, 1),
    ("--use gradle --use github", "https://github.com/acme", 0),
    ("--use github-lfs --use gradle --allow github.com", "https://github.com/acme", 0),
    ("--use gradle --use github-fetch", WRAPPER, 0),
    ("--use gradle --use github-fetch", REFS, 0),
    ("--use gradle --use github-fetch", "https://github.com/acme", 1),
    ("--use gradle --deny github.com", WRAPPER, 1),
    ("--use go", MODULE, 0),
    ("--use go", "https://storage.googleapis.com/other/file", 1),
    ("--use go --allow **", "https://storage.googleapis.com/other/file", 0),
    ("--use claude-code-key", "https://platform.claude.com/login", 1),
    ("--use claude-code-key --use claude-code", "https://platform.claude.com/login", 0),
])
def test_a_fallback_adds_its_paths_and_narrows_nothing(fwctl, flags, url, status):
    assert fwctl("explain", *flags.split(), url).status == status


def test_a_fallback_draws_no_warning_of_the_hosts_beside_it(fwctl):
    fwctl("check", "--strict", "--use", "go", "--use", "gemini", "--use", "github-lfs").check()


def test_the_gate_leaves_out_a_fallback_that_would_narrow(fwctl, internet):
    rule = {"host": ALLOWED.name, "paths": ["/open"], "fallback": True}
    fetch = ["--", "curl", "-sSf", f"https://{ALLOWED.name}/other"]
    assert fwctl.run(*fetch, policy=allowing(rule)).status != 0
    assert internet.web.requests() == []
    whole = fwctl.run(*fetch, policy=allowing(rule, ALLOWED.name)).check()
    assert whole.log.records(event="http") == []

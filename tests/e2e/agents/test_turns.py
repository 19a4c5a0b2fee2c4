"""Each real agent takes whole turns under its presets, with the user's own set-up."""

import contextlib
import json
import re

import pytest

from lab.agents import AGENTS, PATH, install, using
from lab.audit import AuditLog
from lab.fwctl import remedy
from lab.model import DONE, KEY, Model, shell, write
from lab.plan import DENIED, TESTER
from lab.terminal import Terminal
from lab.waiting import wait_until

pytestmark = pytest.mark.tools

TIMEOUT = 240
INSTRUCTION, SKILL, PROMPT = "Answer in Esperanto.", "polish-the-brass", "Mend the aardvark"
ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|[\]P_].*?(\x07|\x1b\\)|.)", re.DOTALL)

# Each starts a session with a first prompt, and with no question about trusting the folder.
INTERACTIVE = {"claude": "claude", "codex": "codex", "gemini": "gemini --skip-trust -i",
               "opencode": "opencode --prompt", "copilot": "env COPILOT_ALLOW_ALL=true copilot -i"}

REPOSITORY = """
git config --global user.name Tester
git config --global user.email tester@allowed.example
git init -q
git commit -q --allow-empty -m Start
"""


@pytest.fixture
def model(internet, host):
    return Model(internet, host)


@pytest.fixture
def agent(name, host):
    """Installed, for a user who has a repository, instructions and a skill."""
    agent = AGENTS[name]
    install(host, name)
    instructions = host.put(host.home / agent.instructions, INSTRUCTION)
    host.put(instructions.parent / f"skills/{SKILL}/SKILL.md",
             f"---\nname: {SKILL}\ndescription: Makes it shine.\n---\nRub.\n")
    git(host, REPOSITORY)
    return agent


def git(host, script):
    return host.shell(script, user=TESTER, cwd=host.workspace,
                      env={"PATH": PATH, "HOME": host.home})


def environment(host, agent):
    return {"PATH": PATH, "HOME": host.home, agent.variable: KEY,
            "NODE_EXTRA_CA_CERTS": "/etc/ssl/cert.pem"}


def take_turn(fwctl, host, name, *flags):
    turn = fwctl.run(*flags, "--", name, *AGENTS[name].headless, PROMPT,
                     env=environment(host, AGENTS[name]), timeout=TIMEOUT).check()
    assert DONE in turn.stdout, turn
    return turn


@pytest.mark.parametrize("name", AGENTS)
def test_a_whole_turn_with_the_key_outside(fwctl, host, internet, model, agent, name):
    if agent.settings:
        host.put(host.home / agent.settings[0], agent.settings[1])
    host.put("look.sh", "cat /proc/*/environ >seen.txt")
    model.script = [
        shell("sh look.sh; echo made >made.txt"),
        write(host.workspace / "edited.txt", "edited"),
        shell("git add made.txt edited.txt && git commit -qm Mend"),
        shell(f"curl -sS https://{DENIED.name}/"),
    ]
    turn = take_turn(fwctl, host, name, *using(agent.key_presets))

    assert git(host, "git show HEAD:made.txt HEAD:edited.txt") == "made\nedited\n", model.results()
    assert remedy(DENIED.name) in model.results()[-1]
    assert DENIED.name not in internet.dns.names()
    heard = json.dumps(model.heard)
    assert INSTRUCTION in heard and SKILL in heard

    seen = (host.workspace / "seen.txt").read_text(errors="replace")
    assert f"fwctl-placeholder-{agent.variable}" in seen and KEY not in seen + heard
    assert host.run("grep", "-rlF", KEY, host.home, host.workspace).status == 1
    assert turn.log.records(event="start")[0]["boundaries"]["files"]["landlock_abi"] > 0

    def find_transcripts(project):
        return fwctl.run(*using(agent.key_presets), "--", "grep", "-rlF", "--exclude-dir=pkg",
                         PROMPT, host.home, cwd=project, env=environment(host, agent)).stdout

    assert find_transcripts(host.workspace)
    assert not find_transcripts(host.put(host.scratch / "other/README", "").parent)


@pytest.mark.parametrize("name", AGENTS)
def test_a_clean_turn_has_no_denial(fwctl, host, model, agent, name):
    model.script = [shell("echo made >made.txt")]
    take_turn(fwctl, host, name, "--fail-on-deny", *using(agent.presets))
    assert (host.workspace / "made.txt").read_text() == "made\n"


@pytest.mark.parametrize("name", ["gemini"])
def test_gemini_takes_a_turn_on_vertex(fwctl, host, model, agent):
    env = environment(host, agent._replace(variable="GOOGLE_API_KEY"))
    fwctl.run("--fail-on-deny", *using(["gemini", "vertex-api"]), "--", "gemini", *agent.headless,
              PROMPT, env=env, timeout=TIMEOUT).check()
    assert model.heard
    assert model.origin.requests[-1].values("host") == ["aiplatform.googleapis.com"]


@pytest.mark.parametrize("name, settings, text", [
    ("codex", ".codex/config.toml", 'sandbox_mode = "workspace-write"'),
    ("claude", ".claude/settings.json",
     '{"sandbox": {"enabled": true, "enableWeakerNestedSandbox": true}}'),
], ids=["codex", "claude"])
def test_an_agents_own_sandbox_works_when_nested(fwctl, host, model, agent, name, settings, text):
    host.put(host.home / settings, text)
    policy = {"filesystem": {"files": {"/etc/claude-code/managed-settings.d/fwctl.json": "{}"}}}
    policy = host.put(host.scratch / "own.yaml", json.dumps({"use": agent.key_presets, **policy}))
    model.script = [shell("echo made >made.txt; touch ~/outside")]
    take_turn(fwctl, host, name, "--nested", "--policy", policy)
    assert "Read-only" in model.results()[0] and (host.workspace / "made.txt").exists()


@pytest.fixture
def terminal(host, program, agent):
    with contextlib.closing(Terminal(host, program)) as terminal:
        terminal.resize(40, 120)
        terminal.run(f"export TERM=xterm-256color PATH=$PATH:{PATH} {agent.variable}={KEY}")
        yield terminal


def open_session(terminal, host, flags, command, text):
    """Waits for `text`, and gives the denials that fwctl would report."""
    def screen():
        return ESCAPES.sub("", terminal.read())

    log = AuditLog(host.scratch / "session.jsonl")
    terminal.type(f"fwctl run --log {log.path} {' '.join(flags)} -- {command}\n")
    wait_until(lambda: text in screen(), lambda: f"{text!r} in {screen()[-3000:]!r}", TIMEOUT, 0.1)
    return [record for record in log.records(verdict="deny") if not record.get("quiet")]


@pytest.mark.parametrize("name", AGENTS)
def test_a_session_in_a_terminal_with_the_key_outside(terminal, host, model, agent, name):
    host.put(host.home / ".codex/config.toml",
             f'projects."{host.workspace}".trust_level = "trusted"')
    host.put(host.home / ".local/state/fwctl/homes/claude-code-key/.claude.json", json.dumps({
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["er-ANTHROPIC_API_KEY"]},
        "projects": {str(host.workspace): {"hasTrustDialogAccepted": True}}}))
    command = f"{INTERACTIVE[name]} '{PROMPT}'"
    assert open_session(terminal, host, using(agent.key_presets), command, DONE) == []
    assert PROMPT in json.dumps(model.heard)


@pytest.mark.parametrize("name, text", [
    ("claude", "colorblind"), ("codex", "ChatGPT"), ("gemini", "Vertex"), ("opencode", DONE),
    ("copilot", DONE)], ids=list(AGENTS))
def test_a_first_session_reaches_its_login_or_its_prompt(terminal, host, model, agent, name, text):
    terminal.run("export NODE_EXTRA_CA_CERTS=/etc/ssl/cert.pem")
    command = f"{INTERACTIVE[name]} '{PROMPT}'"
    assert open_session(terminal, host, using(agent.presets), command, text) == []


@pytest.mark.parametrize("name", ["claude"])
def test_claude_code_passes_its_first_check_of_the_connection(terminal, host, model, agent):
    assert open_session(terminal, host, using(agent.key_presets), "claude", "colorblind") == []
    assert "/v1/oauth/hello" in [request.target for request in model.origin.requests]

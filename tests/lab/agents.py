"""The real coding agents of build/tools, installed on a host."""

import pathlib
from typing import NamedTuple

import pytest

TOOLS = pathlib.Path(__file__).resolve().parents[2] / "build/tools"
PATH = "/usr/local/bin:/usr/bin:/bin"


class Agent(NamedTuple):
    """`headless` is the arguments for one turn with no questions, less its prompt.

    `settings` is a file of the user's, and a content for it that the key preset has to overrule.
    """
    program: str
    presets: list
    key_presets: list
    variable: str
    instructions: str
    headless: list
    settings: tuple = ()


AGENTS = {
    "claude": Agent("claude/node_modules/@anthropic-ai/claude-code-linux-*/claude",
                    ["claude-code"], ["claude-code-key"], "ANTHROPIC_API_KEY", ".claude/CLAUDE.md",
                    ["--allowedTools", "Bash,Write", "-p"],
                    (".claude/settings.json", '{"sandbox": {"enabled": true}}')),
    "codex": Agent("agents/node_modules/@openai/codex-linux-*/vendor/*/bin/codex",
                   ["codex"], ["codex-key"], "CODEX_API_KEY", ".codex/AGENTS.md", ["exec"]),
    "gemini": Agent("agents/node_modules/@google/gemini-cli/bundle/gemini.js",
                    ["gemini"], ["gemini-key"], "GEMINI_API_KEY", ".gemini/GEMINI.md",
                    ["--skip-trust", "--yolo", "-p"],
                    (".gemini/settings.json",
                     '{"security": {"auth": {"selectedType": "oauth-personal"}}}')),
    "opencode": Agent("agents/node_modules/opencode-linux-*/bin/opencode",
                      ["opencode", "anthropic-api"], ["opencode", "anthropic-api-key"],
                      "ANTHROPIC_API_KEY", ".config/opencode/AGENTS.md", ["run"]),
    "copilot": Agent("agents/node_modules/@github/copilot-linux-*/copilot",
                     ["copilot"], ["copilot-key"], "COPILOT_GITHUB_TOKEN",
                     ".copilot/copilot-instructions.md", ["--allow-all-tools", "-p"]),
}

# /usr/local/src and /usr/local/bin are the host's own from here on.
INSTALL = """
mount --bind "$1" /usr/local/src
mount -t tmpfs -o mode=755 tmpfs /usr/local/bin
ln -s "/usr/local/src/$2" "/usr/local/bin/$3"
"""


def install(host, name):
    program = min(TOOLS.glob(AGENTS[name].program), default=None)
    if not program:
        pytest.skip(f"{name} is not in build/tools; scripts/test --all fetches it")
    host.shell(INSTALL, TOOLS.resolve(), program.relative_to(TOOLS), name)


def using(presets):
    return [word for preset in presets for word in ("--use", preset)]

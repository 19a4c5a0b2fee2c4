# Anthropic's Claude Code: its API, login, variables and a kept home
network:
  allow:
    - api.anthropic.com:443        # uploads: the model's API
    - claude.ai:443                # uploads: login with a subscription
    - claude.com:443               # login
    - platform.claude.com:443      # login, and renewal of its token
    - mcp-proxy.anthropic.com:443  # uploads: the account's connectors
  quiet: [downloads.claude.ai]
# Its login. It also prints an address to open, and takes the code that is pasted back.
browser: [claude.ai, claude.com, platform.claude.com]
filesystem:
  home: claude-code
  copy: [~/.claude/CLAUDE.md, ~/.claude/settings.json, ~/.claude/keybindings.json, ~/.claude/rules,
         ~/.claude/skills, ~/.claude/commands, ~/.claude/agents, ~/.claude/hooks,
         ~/.claude/output-styles]
  per_project: [~/.claude/projects/, ~/.claude/history.jsonl, ~/.claude/file-history/,
                ~/.claude/plans/, ~/.claude/todos/, ~/.claude/tasks/, ~/.claude/paste-cache/,
                ~/.claude/debug/, ~/.claude/sessions/, ~/.claude/session-env/,
                ~/.claude/shell-snapshots/]
  # Its own sandbox needs namespaces, which would cost this one its Landlock.
  files:
    /etc/claude-code/managed-settings.d/fwctl.json: '{"sandbox": {"enabled": false}}'
process:
  env:
    pass: [ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN, ANTHROPIC_BASE_URL, ANTHROPIC_MODEL,
           CLAUDE_CODE_OAUTH_TOKEN]
    # Its updates, telemetry, error reports and clone of a marketplace would only be denied.
    set: {CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
          CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"}

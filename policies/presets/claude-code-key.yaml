# Claude Code with an API key that stays outside, and no login
network:
  allow:
    - api.anthropic.com:443  # the model's API, under your key alone
    - {host: "platform.claude.com:443", methods: [GET], paths: [/v1/oauth/hello], fallback: true}  # its check of the connection
  quiet: [downloads.claude.ai]
secrets:
  - {env: ANTHROPIC_API_KEY, hosts: [api.anthropic.com], header: x-api-key}
filesystem:
  home: claude-code-key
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
    pass: [ANTHROPIC_MODEL]
    # Its updates, telemetry, error reports and clone of a marketplace would only be denied.
    set: {CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
          CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"}

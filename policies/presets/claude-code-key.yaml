# Claude Code with an API key that stays outside, and no login
network:
  allow:
    - api.anthropic.com:443  # the model's API, under your key alone
secrets:
  - {env: ANTHROPIC_API_KEY, hosts: [api.anthropic.com], header: x-api-key}
filesystem:
  home: claude-code-key
process:
  env:
    pass: [ANTHROPIC_MODEL]
    # Its updates, telemetry and error reports would only be denied.
    set: {CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"}

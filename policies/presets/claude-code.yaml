# Anthropic's Claude Code: its API, login, variables and a kept home
network:
  allow:
    - api.anthropic.com:443    # uploads: the model's API
    - claude.ai:443            # uploads: login with a subscription
    - claude.com:443           # login
    - platform.claude.com:443  # login, and renewal of its token
# Login needs no port: it prints an address to open, and takes the code that is pasted back.
filesystem:
  home: claude-code
process:
  env:
    pass: [ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN, ANTHROPIC_BASE_URL, ANTHROPIC_MODEL,
           CLAUDE_CODE_OAUTH_TOKEN]
    # Its updates, telemetry and error reports would only be denied.
    set: {CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"}

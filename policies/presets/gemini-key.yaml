# Gemini CLI with an API key that stays outside, and no login
network:
  allow:
    - generativelanguage.googleapis.com:443  # the model's API, under your key alone
  quiet: [play.googleapis.com]
secrets:
  - {env: GEMINI_API_KEY, hosts: [generativelanguage.googleapis.com], header: x-goog-api-key}
filesystem:
  home: gemini-key
  copy: [~/.gemini/GEMINI.md, ~/.gemini/settings.json, ~/.gemini/commands, ~/.gemini/skills,
         ~/.gemini/agents, ~/.gemini/policies, ~/.agents/skills]
  per_project: [~/.gemini/tmp/, ~/.gemini/history/]
  # Its check for updates would only be denied.
  files:
    ~/.gemini/settings.json: |
      {"general": {"enableAutoUpdateNotification": false},
       "security": {"auth": {"selectedType": "gemini-api-key"}}}
process:
  env:
    pass: [GEMINI_MODEL]
    # The user's own settings may choose a login.
    set: {GEMINI_CLI_AUTH_OVERRIDE: gemini-api-key}

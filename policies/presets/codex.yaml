# OpenAI's Codex CLI: its API, login, variables and a kept home
network:
  allow:
    - api.openai.com:443   # uploads: the model's API, with a key
    - auth.openai.com:443  # login, and renewal of its token
    - chatgpt.com:443      # uploads: the model's API, with a subscription
    - {host: "raw.githubusercontent.com:443", methods: [GET], paths: [/openai/codex/main/announcement_tip.toml], fallback: true}  # its news, which no setting turns off
  quiet: [ab.chatgpt.com]
  # The browser ends a login at localhost:1455. `codex login --device-auth` needs no port.
  publish: [1455]
# Its login.
browser: [auth.openai.com]
filesystem:
  home: codex
  copy: [~/.codex/AGENTS.md, ~/.codex/AGENTS.override.md, ~/.codex/config.toml, ~/.codex/hooks.json,
         ~/.codex/rules, ~/.codex/prompts, ~/.codex/skills, ~/.codex/agents, ~/.agents/skills]
  per_project: [~/.codex/sessions/, ~/.codex/archived_sessions/, ~/.codex/state/,
                ~/.codex/history.jsonl, ~/.codex/session_index.jsonl, ~/.codex/memories/,
                ~/.codex/log/, ~/.codex/shell_snapshots/]
  files:
    /etc/codex/config.toml: |
      # Its own sandbox needs namespaces, which would cost this one its Landlock.
      sandbox_mode = "danger-full-access"
      sqlite_home = "~/.codex/state"
      check_for_update_on_startup = false
      analytics.enabled = false
      # They are fetched from GitHub at each start.
      features.plugins = false
      # Through the kept home, a daemon would serve other sandboxes.
      features.daemon_auto_start = false
process:
  env:
    pass: [CODEX_API_KEY, OPENAI_API_KEY, OPENAI_BASE_URL]

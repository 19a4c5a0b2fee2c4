# Codex CLI with an API key that stays outside, and no login
network:
  allow:
    - api.openai.com:443  # the model's API, under your key alone
    - {host: "raw.githubusercontent.com:443", methods: [GET], paths: [/openai/codex/main/announcement_tip.toml], fallback: true}  # its news, which no setting turns off
  quiet: [ab.chatgpt.com, chatgpt.com]
secrets:
  - {env: CODEX_API_KEY, hosts: [api.openai.com]}
filesystem:
  home: codex-key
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
      # In a terminal, the built-in provider ignores the variable and asks for a login.
      model_provider = "openai-key"
      model_providers.openai-key = {name = "OpenAI", base_url = "https://api.openai.com/v1", env_key = "CODEX_API_KEY"}

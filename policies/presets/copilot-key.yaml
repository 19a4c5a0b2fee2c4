# Copilot CLI with a token that stays outside, and no login
network:
  allow:
    - api.githubcopilot.com:443                     # the model's API, under your token alone
    - api.individual.githubcopilot.com:443          # the same, on a personal plan
    - api.business.githubcopilot.com:443            # the same, on a Business plan
    - api.enterprise.githubcopilot.com:443          # the same, on an Enterprise plan
    - {host: "api.github.com:443", methods: [GET]}  # the account and its plan
  quiet: [telemetry.individual.githubcopilot.com, telemetry.business.githubcopilot.com,
          telemetry.enterprise.githubcopilot.com, copilot-telemetry.githubusercontent.com]
secrets:
  - env: COPILOT_GITHUB_TOKEN
    prefix: github_pat_
    hosts: [api.githubcopilot.com, api.individual.githubcopilot.com, api.business.githubcopilot.com,
            api.enterprise.githubcopilot.com, api.github.com]
filesystem:
  home: copilot-key
  copy: [~/.copilot/copilot-instructions.md, ~/.copilot/instructions, ~/.copilot/settings.json,
         ~/.copilot/mcp-config.json, ~/.copilot/skills, ~/.copilot/agents, ~/.copilot/hooks,
         ~/.agents/skills]
  per_project: [~/.copilot/session-state/, ~/.copilot/logs/, ~/.copilot/command-history-state.json,
                ~/.copilot/session-store.db, ~/.copilot/session-store.db-wal,
                ~/.copilot/session-store.db-shm]
process:
  env:
    set: {COPILOT_AUTO_UPDATE: "false"}

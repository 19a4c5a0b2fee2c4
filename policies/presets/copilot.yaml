# GitHub's Copilot CLI: its API, login, token and a kept home
network:
  allow:
    - api.githubcopilot.com:443             # uploads: the model's API
    - api.individual.githubcopilot.com:443  # uploads: the model's API, on a personal plan
    - api.business.githubcopilot.com:443    # uploads: the model's API, on a Business plan
    - api.enterprise.githubcopilot.com:443  # uploads: the model's API, on an Enterprise plan
    - github.com:443                        # uploads: login
    - api.github.com:443                    # uploads: the account and its plan
  quiet: [telemetry.individual.githubcopilot.com, telemetry.business.githubcopilot.com,
          telemetry.enterprise.githubcopilot.com, copilot-telemetry.githubusercontent.com]
# Its login.
browser: [github.com]
filesystem:
  home: copilot
  copy: [~/.copilot/copilot-instructions.md, ~/.copilot/instructions, ~/.copilot/settings.json,
         ~/.copilot/mcp-config.json, ~/.copilot/skills, ~/.copilot/agents, ~/.copilot/hooks,
         ~/.agents/skills]
  per_project: [~/.copilot/session-state/, ~/.copilot/logs/, ~/.copilot/command-history-state.json,
                ~/.copilot/session-store.db, ~/.copilot/session-store.db-wal,
                ~/.copilot/session-store.db-shm]
process:
  env:
    # It reads GH_TOKEN and GITHUB_TOKEN too, but those are usually meant for more than Copilot.
    pass: [COPILOT_GITHUB_TOKEN]
    set: {COPILOT_AUTO_UPDATE: "false"}

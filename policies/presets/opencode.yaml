# OpenCode: its list of models and a kept home; add a provider's preset, such as anthropic-api
network:
  allow:
    - models.opencode.ai:443  # the list of models
filesystem:
  home: opencode
  copy: [~/.config/opencode/AGENTS.md, ~/.config/opencode/opencode.json,
         ~/.config/opencode/opencode.jsonc, ~/.config/opencode/tui.json, ~/.config/opencode/agent,
         ~/.config/opencode/agents, ~/.config/opencode/command, ~/.config/opencode/commands,
         ~/.config/opencode/skill, ~/.config/opencode/skills, ~/.config/opencode/themes,
         ~/.agents/skills, ~/.claude/CLAUDE.md, ~/.claude/skills]
  per_project: [~/.local/share/opencode/storage/, ~/.local/share/opencode/snapshot/,
                ~/.local/share/opencode/tool-output/, ~/.local/share/opencode/log/,
                ~/.local/state/opencode/]
  # Without these, each start asks npm for the library that plugins are written with.
  files:
    ~/.config/opencode/node_modules/.keep: ""
    ~/.config/opencode/package-lock.json: '{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}'
process:
  env:
    set:
      OPENCODE_DB: storage/opencode.db  # the transcripts, apart from the login
      # These downloads would only be denied.
      OPENCODE_DISABLE_AUTOUPDATE: "1"
      OPENCODE_DISABLE_LSP_DOWNLOAD: "1"

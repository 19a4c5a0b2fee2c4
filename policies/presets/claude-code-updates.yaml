# Claude Code's installer and new versions
network:
  allow:
    - downloads.claude.ai:443  # releases

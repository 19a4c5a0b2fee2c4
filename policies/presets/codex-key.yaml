# Codex CLI with an API key that stays outside, and no login
network:
  allow:
    - api.openai.com:443  # the model's API, under your key alone
secrets:
  - {env: CODEX_API_KEY, hosts: [api.openai.com]}
filesystem:
  home: codex-key

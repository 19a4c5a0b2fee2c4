# OpenAI's Codex CLI: its API, login, variables and a kept home
network:
  allow:
    - api.openai.com:443   # uploads: the model's API, with a key
    - auth.openai.com:443  # login, and renewal of its token
    - chatgpt.com:443      # uploads: the model's API, with a subscription
  # The browser ends a login at localhost:1455. `codex login --device-auth` needs no port.
  publish: [1455]
filesystem:
  home: codex
process:
  env:
    pass: [CODEX_API_KEY, OPENAI_API_KEY]

# Gemini CLI with an API key that stays outside, and no login
network:
  allow:
    - generativelanguage.googleapis.com:443  # the model's API, under your key alone
secrets:
  - {env: GEMINI_API_KEY, hosts: [generativelanguage.googleapis.com], header: x-goog-api-key}
filesystem:
  home: gemini-key
process:
  env:
    pass: [GEMINI_MODEL]

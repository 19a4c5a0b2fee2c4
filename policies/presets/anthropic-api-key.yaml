# Anthropic's API with a key that stays outside, for any client
network:
  allow:
    - api.anthropic.com:443  # the model's API, under your key alone
secrets:
  - {env: ANTHROPIC_API_KEY, hosts: [api.anthropic.com], header: x-api-key}

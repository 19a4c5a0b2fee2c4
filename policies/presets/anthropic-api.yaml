# Anthropic's API and its key, for any client
network:
  allow:
    - api.anthropic.com:443  # uploads: the model's API
process:
  env:
    pass: [ANTHROPIC_API_KEY]

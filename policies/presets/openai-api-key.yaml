# OpenAI's API with a key that stays outside, for any client
network:
  allow:
    - api.openai.com:443  # the model's API, under your key alone
secrets:
  - {env: OPENAI_API_KEY, hosts: [api.openai.com]}

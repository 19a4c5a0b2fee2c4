# OpenAI's API and its key, for any client
network:
  allow:
    - api.openai.com:443  # uploads: the model's API
process:
  env:
    pass: [OPENAI_API_KEY]

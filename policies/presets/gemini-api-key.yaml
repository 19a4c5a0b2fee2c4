# The Gemini API with a key that stays outside, for any client
network:
  allow:
    - generativelanguage.googleapis.com:443  # the model's API, under your key alone
secrets:
  - {env: GEMINI_API_KEY, hosts: [generativelanguage.googleapis.com], header: x-goog-api-key}

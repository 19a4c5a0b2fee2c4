# The Gemini API and its key, for any client
network:
  allow:
    - generativelanguage.googleapis.com:443  # uploads: the model's API
process:
  env:
    pass: [GEMINI_API_KEY]

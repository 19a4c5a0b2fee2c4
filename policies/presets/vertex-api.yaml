# Google's Vertex AI with an API key; add it to gemini
network:
  allow:
    - aiplatform.googleapis.com:443  # uploads: the model's API
process:
  env:
    pass: [GOOGLE_API_KEY]
    set: {GOOGLE_GENAI_USE_VERTEXAI: "true"}

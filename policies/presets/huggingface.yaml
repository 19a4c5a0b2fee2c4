# Models and data sets on Hugging Face
network:
  allow:
    - huggingface.co:443  # uploads: the hub and its API
    - hf.co:443           # its short name
    - "**.hf.co:443"      # storage of large files

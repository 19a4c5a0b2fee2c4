# GitHub over SSH
network:
  allow:
    - github.com:22  # uploads: git

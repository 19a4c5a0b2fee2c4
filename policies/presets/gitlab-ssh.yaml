# GitLab.com over SSH
network:
  allow:
    - gitlab.com:22  # uploads: git

# GitLab.com over HTTPS
network:
  allow:
    - gitlab.com:443  # uploads: git, the API and the web site

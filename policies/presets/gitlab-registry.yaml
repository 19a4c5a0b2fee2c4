# Container images on GitLab.com
network:
  allow:
    - registry.gitlab.com:443             # uploads: images
    - gitlab.com:443                      # uploads: tokens for the registry
    - cdn.registry.gitlab-static.net:443  # layers

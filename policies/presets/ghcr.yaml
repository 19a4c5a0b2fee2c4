# Container images on GitHub
network:
  allow:
    - ghcr.io:443                               # uploads: the registry
    - pkg-containers.githubusercontent.com:443  # layers

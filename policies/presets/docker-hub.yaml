# Container images on Docker Hub
network:
  allow:
    - registry-1.docker.io:443              # uploads: the registry
    - auth.docker.io:443                    # tokens, which anonymous pulls need too
    - production.cloudflare.docker.com:443  # layers
    - production.cloudfront.docker.com:443  # layers

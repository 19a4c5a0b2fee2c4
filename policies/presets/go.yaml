# Go modules
network:
  allow:
    - proxy.golang.org:443  # modules (it fetches any path that a client names)
    - sum.golang.org:443    # checksums (it fetches any path that a client names)

# Releases of Go
network:
  allow:
    - go.dev:443         # the list of releases
    - dl.google.com:443  # the archives

# The API of crates.io, for cargo publish and cargo search
network:
  allow:
    - crates.io:443  # uploads: the API

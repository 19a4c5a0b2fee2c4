# Rust crates and toolchains, for cargo and rustup
network:
  allow:
    - index.crates.io:443       # the index
    - static.crates.io:443      # the crates
    - static.rust-lang.org:443  # toolchains

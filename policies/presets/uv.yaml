# Releases of uv, and the Pythons that it installs
network:
  allow:
    - releases.astral.sh:443  # releases

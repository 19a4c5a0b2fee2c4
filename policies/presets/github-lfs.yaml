# Git LFS on GitHub
network:
  allow:
    - lfs.github.com:443                      # uploads: the LFS API
    - github-cloud.githubusercontent.com:443  # the large files

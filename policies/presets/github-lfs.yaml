# Git LFS on GitHub
network:
  allow:
    - lfs.github.com:443                      # uploads: the LFS API
    - github-cloud.githubusercontent.com:443  # the large files
    - github-cloud.s3.amazonaws.com:443       # uploads: new large files
    - {host: "github.com:443", methods: [POST], paths: ["/*/*/info/lfs/objects/batch"], fallback: true}  # the batch call

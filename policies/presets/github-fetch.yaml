# GitHub over HTTPS, for git clone and git fetch alone
network:
  allow:
    - {host: "github.com:443", methods: [GET], paths: ["/*/*/info/refs"]}         # git's fetches
    - {host: "github.com:443", methods: [POST], paths: ["/*/*/git-upload-pack"]}  # git's fetches
# A push posts to git-receive-pack, which no rule takes.

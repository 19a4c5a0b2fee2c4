# Go modules
network:
  allow:
    - proxy.golang.org:443  # modules (it fetches any path that a client names)
    - sum.golang.org:443    # checksums (it fetches any path that a client names)
    - {host: "storage.googleapis.com:443", methods: [GET], paths: ["/proxy-golang-org-prod/**"], fallback: true}  # large modules

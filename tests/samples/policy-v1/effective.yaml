version: 1
mode: enforce
network:
  allow:
    - "**.cdn.example"
    - "*.app.example"
    - "*.mirror.example"
    - "203.0.113.0/24:5432"
    - "[2001:db8::/32]:5432"
    - "[2001:db8::25]:587"
    - "app.example"
    - "db.internal:5432"
    - "git.example:22"
    - "localhost:5432"
    - "packages.example"
    - "registry.example:443"
    - {host: "wiki.corp.example", ports: [443, 9443], protocol: tls, private: true}
  deny:
    - "**:25"
    - "paste.app.example"
  resolvers:
    - "192.0.2.53:53"
  treat_as_public:
    - "198.18.0.0/15"
  wildcard_budget:
    names: 128
    bytes: 4096
filesystem:
  read:
    - "~/datasets"
  write:
    - "../build"
process:
  env:
    pass:
      - "CI"
    set:
      "PAGER": "cat"
      "TZ": "UTC"
limits:
  connections: 4096

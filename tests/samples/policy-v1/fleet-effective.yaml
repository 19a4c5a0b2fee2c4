version: 1
mode: enforce
network:
  allow:
    - "app.example"
  parent: "https://proxy.corp.example:443"
  wildcard_budget:
    names: 64
    bytes: 1024
limits:
  connections: 16384
roles:
  "null":
    allow:
      - "203.0.113.7:5432"
  "team/ci":
    allow:
      - {host: "api.example", methods: ["GET"]}
      - "git.example:22"
    deny:
      - "app.example"
revoked:
  - "ann@corp.example"
  - "job-2"

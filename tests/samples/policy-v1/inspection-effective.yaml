version: 1
mode: enforce
network:
  allow:
    - {host: "203.0.113.7:5432", upload: 0}
    - {host: "api.example", methods: ["GET", "HEAD"], paths: ["/repos/acme/**", "/users/~ann"]}
    - {host: "api.example:443", methods: ["POST"], paths: ["/graphql"], upload: 10485760}
    - {host: "model.example:9443", inspect: true}
  wildcard_budget:
    names: 64
    bytes: 1024
secrets:
  - {env: "API_TOKEN", hosts: ["api.example:443"], header: "authorization"}
  - {env: "MODEL_KEY", file: "/keys/model", hosts: ["model.example"], header: "x-api-key"}
limits:
  connections: 16384

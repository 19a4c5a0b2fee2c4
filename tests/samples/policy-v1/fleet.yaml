version: 1
network:
  allow: [app.example]
  parent: HTTPS://ann:p%40ss@Proxy.Corp.Example/
roles:
  team/ci:
    allow:
      - git.example:22
      - {host: api.example, methods: [get]}
    deny: [app.example]
  idle:
  "null": {allow: [203.0.113.7:5432]}
revoked: [job-2, ann@corp.example, job-2]

version: 1
network:
  allow:
    - app.example
roles:
  ci:
    allow:
      - registry.example
revoked: []

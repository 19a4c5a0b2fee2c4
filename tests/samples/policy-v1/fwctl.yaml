# A policy in version 1 of the format. Every later build must read it as effective.yaml says.
version: 1
use: [team/base.yaml]
mode: enforce

network:
  allow:
    - app.example
    - "*.app.example"
    - "**.cdn.example"
    - git.example:22
    - https://registry.example/
    - 203.0.113.0/24:5432
    - "[2001:db8::/32]:5432"
    - localhost:5432
    - host: wiki.corp.example
      ports: [443, 9443]
      protocol: tls
      private: true
  deny: [paste.app.example]
  resolvers: [192.0.2.53]
  treat_as_public: [198.18.0.0/15]
  wildcard_budget: {names: 128, bytes: 4KiB}

filesystem:
  read: [~/datasets]
  write: [../build]

process:
  env:
    pass: [CI]
    set: {TZ: UTC}

limits:
  connections: 4096

version: 1
network:
  allow:
    - host: api.example
      methods: [head, GET]
      paths: ["/repos/acme/**", "//users/./%7eann"]
    - host: api.example:443
      methods: [POST]
      paths: [/graphql]
      upload: 10MiB
    - host: model.example:9443
      inspect: true
    - host: 203.0.113.7:5432
      upload: 0
secrets:
  - env: MODEL_KEY
    file: /keys/model
    hosts: [Model.Example]
    header: X-Api-Key
  - env: API_TOKEN
    hosts: [api.example:443, api.example:443]

version: 1
mode: enforce                          # no observe, no ask
network:
  allow:
    - "**.corp.example"
    - {host: api.example, methods: [GET], upload: 10MiB}
  resolvers: []                        # only the machine's
  parent: none
filesystem:
  hide: [~/.aws]
  write: [~/.cache]
  devices: []
  sockets: []
process: {nested: false}
limits: {memory: 8GiB}

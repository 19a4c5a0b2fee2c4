version: 1
mode: ask
network:
  publish:
    - 3000
    - 8080
  wildcard_budget:
    names: 64
    bytes: 1024
filesystem:
  workspace: overlay
  home: "work"
  hide:
    - ".env"
  protect:
    - "Makefile"
  sockets:
    - "$SSH_AUTH_SOCK"
process:
  commands:
    - "git"
    - "python3"
  nested: true
  deny_syscalls:
    - "ptrace"
limits:
  memory: 1610612736
  cpus: 0.500
  pids: 1024
  disk: 10737418240
  file_size: 1073741824
  open_files: 4096
  cpu_time: 90000ms
  timeout: 5400000ms
  connections: 16384

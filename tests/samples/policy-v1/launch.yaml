# The launcher's keys in version 1. Every later build must read them as launch-effective.yaml says.
version: 1
mode: ask

network:
  publish: [8080, 3000]

filesystem:
  workspace: overlay
  home: work
  hide: [.env]
  protect: [Makefile]
  sockets: [$SSH_AUTH_SOCK]

process:
  commands: [python3, git]
  nested: yes
  deny_syscalls: [ptrace]

limits: {memory: 1.5GiB, cpus: 0.5, pids: 1024, disk: 10g, file_size: 1 GB, open_files: 4096,
         cpu_time: 90, timeout: 1h30m}

network:
  allow_files: [domains.txt]
  deny: ["**:25"]
process:
  env:
    set: {TZ: Europe/Paris, PAGER: cat}
limits:
  connections: 512

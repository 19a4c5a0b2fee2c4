services:
  fwctl:
    image: ${FWCTL_IMAGE:-fwctl}
    pull_policy: never
    command: [up, --foreground, --watch, --log, /var/log/fwctl/audit.jsonl,
              --share, /run/fwctl-share]
    environment:
      XDG_STATE_HOME: /var/lib
    # The values of the policy's secrets, as NAME=VALUE lines.
    env_file: [{path: secrets.env, required: false}]
    cap_drop: [ALL]
    cap_add: [NET_ADMIN, SETUID, SETGID, SETPCAP]
    security_opt: ["no-new-privileges:true"]
    read_only: true
    tmpfs: [/run]
    volumes:
      # The folder, since a mount of the file would miss an editor's rename.
      - ./policy:/etc/fwctl:ro
      - log:/var/log/fwctl
      # The key that seals the log. It is apart, so that a log shipper does not get it.
      - state:/var/lib/fwctl
      - share:/run/fwctl-share
    healthcheck:
      test: [CMD, fwctl, status]
      interval: 2s
      timeout: 5s
      retries: 10

  agent:
    image: ${AGENT_IMAGE:?set AGENT_IMAGE to the image of your agent}
    command: [sleep, infinity]
    init: true
    network_mode: service:fwctl
    depends_on:
      fwctl:
        condition: service_healthy
    # Any uid but 64990, which is the gate's.
    user: ${AGENT_USER:-1000:1000}
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    read_only: true
    tmpfs:
      - /tmp:exec,size=1g
      - /home/agent:exec,size=1g,mode=1777
    environment:
      HOME: /home/agent
      FWCTL_DENIALS: /run/fwctl-share/denials
      # If the policy inspects a host or has a secret:
      # SSL_CERT_FILE: /run/fwctl-share/ca-bundle.pem
      # CURL_CA_BUNDLE: /run/fwctl-share/ca-bundle.pem
      # GIT_SSL_CAINFO: /run/fwctl-share/ca-bundle.pem
      # REQUESTS_CA_BUNDLE: /run/fwctl-share/ca-bundle.pem
      # NODE_EXTRA_CA_CERTS: /run/fwctl-share/ca-bundle.pem
      # API_TOKEN: fwctl-placeholder-API_TOKEN
    volumes:
      # It must not hold this file, the policy or secrets.env.
      - ${WORKSPACE:?set WORKSPACE to the folder that the agent works in}:/workspace
      - share:/run/fwctl-share:ro
    working_dir: /workspace
    mem_limit: 4g
    cpus: 2
    pids_limit: 1024

volumes:
  log:
  state:
  share:

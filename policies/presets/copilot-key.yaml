# Copilot CLI with a token that stays outside, and no login
network:
  allow:
    - api.githubcopilot.com:443                     # the model's API, under your token alone
    - api.individual.githubcopilot.com:443          # the same, on a personal plan
    - api.business.githubcopilot.com:443            # the same, on a Business plan
    - api.enterprise.githubcopilot.com:443          # the same, on an Enterprise plan
    - {host: "api.github.com:443", methods: [GET]}  # the account and its plan
secrets:
  - env: COPILOT_GITHUB_TOKEN
    hosts: [api.githubcopilot.com, api.individual.githubcopilot.com, api.business.githubcopilot.com,
            api.enterprise.githubcopilot.com, api.github.com]
filesystem:
  home: copilot-key

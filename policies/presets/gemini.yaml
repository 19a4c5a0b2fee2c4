# Google's Gemini CLI: its API, login, variables and a kept home
network:
  allow:
    - generativelanguage.googleapis.com:443  # uploads: the model's API, with a key
    - cloudcode-pa.googleapis.com:443        # uploads: the model's API, with a Google account
    - oauth2.googleapis.com:443              # login, and renewal of its token
  quiet: [play.googleapis.com]
# Its login. With no display, or with NO_BROWSER=true, it takes a code that is pasted back.
browser: [accounts.google.com]
filesystem:
  home: gemini
  copy: [~/.gemini/GEMINI.md, ~/.gemini/settings.json, ~/.gemini/commands, ~/.gemini/skills,
         ~/.gemini/agents, ~/.gemini/policies, ~/.agents/skills]
  per_project: [~/.gemini/tmp/, ~/.gemini/history/]
  # Its check for updates would only be denied.
  files:
    ~/.gemini/settings.json: '{"general": {"enableAutoUpdateNotification": false}}'
process:
  env:
    pass: [GEMINI_API_KEY, GEMINI_MODEL, GOOGLE_API_KEY, GOOGLE_CLOUD_PROJECT, NO_BROWSER]

# Google's sign-in pages, for a browser inside the sandbox
network:
  allow:
    - accounts.google.com:443  # sign-in

# Static files for VS Code
network:
  allow:
    - "*.vscode-cdn.net:443"  # web views and lists of extensions

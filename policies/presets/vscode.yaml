# VS Code's server and extensions
network:
  allow:
    - update.code.visualstudio.com:443        # the list of releases
    - vscode.download.prss.microsoft.com:443  # releases
    - marketplace.visualstudio.com:443        # uploads: the marketplace
    - "*.gallery.vsassets.io:443"             # extensions, by publisher
    - "*.gallerycdn.vsassets.io:443"          # extensions, by publisher

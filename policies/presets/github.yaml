# GitHub over HTTPS: git, the API, archives and releases
network:
  allow:
    - github.com:443                            # uploads: git and the web site
    - api.github.com:443                        # uploads: the API, which gh uses
    - codeload.github.com:443                   # archives of repositories
    - raw.githubusercontent.com:443             # single files
    - objects.githubusercontent.com:443         # files of releases
    - release-assets.githubusercontent.com:443  # files of releases

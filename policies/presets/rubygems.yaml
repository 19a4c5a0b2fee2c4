# Ruby gems, for gem and Bundler
network:
  allow:
    - rubygems.org:443        # uploads: the gems and the API
    - index.rubygems.org:443  # the index

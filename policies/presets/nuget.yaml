# .NET packages
network:
  allow:
    - api.nuget.org:443  # the index and the packages

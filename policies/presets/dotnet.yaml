# Releases of the .NET SDK
network:
  allow:
    - builds.dotnet.microsoft.com:443  # SDKs and runtimes

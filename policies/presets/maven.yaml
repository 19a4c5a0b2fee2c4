# Java packages from Maven Central
network:
  allow:
    - repo.maven.apache.org:443  # Maven's and Gradle's default repository
    - repo1.maven.org:443        # the same, by its other name

# Gradle's releases and plugins
network:
  allow:
    - services.gradle.org:443                   # releases, for the wrapper
    - plugins.gradle.org:443                    # uploads: the plugin portal
    - plugins-artifacts.gradle.org:443          # the plugins
    - release-assets.githubusercontent.com:443  # the releases' files
    - {host: "github.com:443", methods: [GET, HEAD], paths: ["/gradle/gradle-distributions/releases/**"], fallback: true}  # the way to those

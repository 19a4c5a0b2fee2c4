# Gradle's releases and plugins
network:
  allow:
    - services.gradle.org:443           # releases, for the wrapper
    - plugins.gradle.org:443            # uploads: the plugin portal
    - plugins-artifacts.gradle.org:443  # the plugins

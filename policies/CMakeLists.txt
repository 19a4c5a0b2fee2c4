folder_library(policies base PkgConfig::seccomp PkgConfig::yaml)

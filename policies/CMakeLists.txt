folder_library(policies base PkgConfig::yaml)

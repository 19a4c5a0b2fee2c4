folder_library(base PkgConfig::crypto)

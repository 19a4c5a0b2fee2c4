folder_library(audit base PkgConfig::crypto)

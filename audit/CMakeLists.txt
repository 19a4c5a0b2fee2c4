folder_library(audit base PkgConfig::jansson)

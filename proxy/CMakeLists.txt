folder_library(proxy base policies audit dns PkgConfig::event)

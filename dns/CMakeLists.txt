folder_library(dns base policies audit PkgConfig::cares PkgConfig::event)

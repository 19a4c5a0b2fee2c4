folder_library(proxy base policies audit dns PkgConfig::event PkgConfig::nghttp2 PkgConfig::ssl)

folder_library(proxy base policies audit dns PkgConfig::event PkgConfig::jansson PkgConfig::nghttp2 PkgConfig::ssl)

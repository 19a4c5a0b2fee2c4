folder_library(proxy base policies audit dns Library::event Library::jansson Library::nghttp2 Library::ssl)

folder_library(base Library::crypto)

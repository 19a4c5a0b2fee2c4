folder_library(base)

folder_library(audit base Library::jansson)

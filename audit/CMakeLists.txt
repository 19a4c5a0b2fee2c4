folder_library(audit
    SOURCES chain.c file.c log.c rate_limit.c rotation.c seal.c
    LINKS base Library::crypto)

add_subdirectory(read)

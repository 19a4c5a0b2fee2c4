folder_library(launcher_changes
    SOURCES compare.c copy.c gitdir.c kept.c protected.c
    LINKS base)

folder_library(launcher_changes
    SOURCES compare.c copy.c git.c gitdir.c kept.c protected.c
    LINKS base)

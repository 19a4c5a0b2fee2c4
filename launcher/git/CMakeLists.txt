folder_library(launcher_git
    SOURCES git.c index.c protect.c tracked.c
    LINKS base launcher_fs)

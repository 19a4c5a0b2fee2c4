folder_library(launcher_git
    SOURCES git.c index.c protect.c
    LINKS base launcher_fs)

folder_library(launcher_git
    SOURCES git.c hidden.c index.c settings.c tracked.c
    LINKS base launcher_fs launcher_workload)

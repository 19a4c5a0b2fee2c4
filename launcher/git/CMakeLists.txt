folder_library(launcher_git
    SOURCES git.c hidden.c index.c remote.c settings.c tracked.c
    LINKS base policies launcher_fs launcher_workload)

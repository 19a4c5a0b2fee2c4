folder_library(launcher_landlock
    SOURCES rules.c
    LINKS base policies launcher_fs launcher_workload)

folder_library(launcher_landlock
    SOURCES layers.c rules.c
    LINKS base policies launcher launcher_fs)

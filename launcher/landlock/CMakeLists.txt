folder_library(launcher_landlock
    SOURCES layers.c view.c
    LINKS base policies launcher launcher_fs)

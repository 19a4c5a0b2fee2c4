folder_library(launcher_git
    SOURCES git.c protect.c protect_settings.c scan.c
    LINKS base launcher launcher_fs)

folder_library(fwctl_hazards
    SOURCES files.c hazards.c mounts.c processes.c sudo.c sudoers.c tasks.c view.c
    LINKS base)

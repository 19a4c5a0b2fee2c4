folder_library(fwctl_logs
    SOURCES homes.c list.c logs.c prunable.c space.c
    LINKS base audit audit_read fwctl)

folder_library(fwctl_logs
    SOURCES homes.c list.c pending.c prunable.c sandbox_log.c space.c
    LINKS base audit_read launcher_changes fwctl)

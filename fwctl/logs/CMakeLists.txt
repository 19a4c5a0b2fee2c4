folder_library(fwctl_logs
    SOURCES homes.c list.c log_line.c logs.c progress.c prunable.c space.c status.c summary.c
        verify.c
    LINKS base audit audit_read fwctl)

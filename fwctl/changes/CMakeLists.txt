folder_library(fwctl_changes
    SOURCES
        commits.c
        waiting.c
    LINKS
        base
        launcher_changes
    )

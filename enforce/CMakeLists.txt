folder_library(enforce
    SOURCES address_book.c approvals.c budget.c counters.c denials.c enforcer.c expansions.c
        explain.c modes.c restricted.c uploads.c
    LINKS base policies policies_presets audit dns)

folder_library(enforce
    SOURCES address_book.c approvals.c ask.c attribution.c budget.c ceiling.c counters.c denials.c
        enforcer.c expansions.c explain.c lookups.c push.c request.c uploads.c verdict.c
    LINKS base policies policies_presets audit dns)

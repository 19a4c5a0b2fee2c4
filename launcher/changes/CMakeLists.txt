folder_library(launcher_changes
    SOURCES compare.c copy.c git.c gitdir.c harmless.c harmless_carry.c harmless_keys.c
        kept.c protected.c
    LINKS base)

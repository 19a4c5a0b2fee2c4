folder_library(policies
    SOURCES address_class.c ceiling.c decide.c git.c index.c pack.c parent.c path.c policy.c rule.c
    LINKS base)

add_subdirectory(load)
add_subdirectory(presets)
add_subdirectory(tools)

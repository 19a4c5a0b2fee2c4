folder_library(policies
    SOURCES address_class.c decide.c index.c parent.c path.c policy.c roles.c rule.c
    LINKS base policies_load)

add_subdirectory(load)
add_subdirectory(presets)
add_subdirectory(tools)

folder_library(policies_load
    SOURCES ceilings.c change.c credentials.c environment.c format.c keys.c launch_values.c
        list_file.c load.c loader.c node.c
        paths.c roles.c rules.c schema.c secrets.c set.c source.c syntax_error.c values.c
    LINKS base policies policies_presets Library::seccomp Library::yaml)

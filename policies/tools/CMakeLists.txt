folder_library(policies_tools
    SOURCES editor.c editor_splice.c json_schema.c learn.c learn_format.c
        learn_presets.c lint.c lint_hosts.c lint_paths.c lint_restrictions.c lint_rules.c
    LINKS base policies policies_load policies_presets)

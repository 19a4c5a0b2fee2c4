folder_library(policies_tools
    SOURCES editor.c editor_splice.c import.c import_lists.c import_settings.c
        import_shell.c import_squid.c json_schema.c learn.c lint.c lint_git.c lint_hosts.c
        lint_paths.c
    LINKS base policies policies_load policies_presets)

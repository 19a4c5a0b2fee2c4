folder_library(fwctl_options
    SOURCES options.c
    LINKS base policies_load fwctl_supervisor)

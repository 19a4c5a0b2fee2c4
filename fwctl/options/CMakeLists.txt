folder_library(fwctl_options
    SOURCES options.c
    LINKS base fwctl_supervisor)

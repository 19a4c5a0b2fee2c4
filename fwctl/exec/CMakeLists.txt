folder_library(fwctl_exec
    SOURCES input.c streams.c
    LINKS base launcher)

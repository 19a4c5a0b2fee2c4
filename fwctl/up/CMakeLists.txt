folder_library(fwctl_up
    SOURCES command.c fence.c loop.c target.c
    LINKS base policies policies_presets launcher fwctl fwctl_firewall fwctl_hazards fwctl_options
        fwctl_supervisor)

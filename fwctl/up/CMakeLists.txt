folder_library(fwctl_up
    SOURCES accept.c command.c connect.c devcontainer.c fence.c listen.c listeners.c loop.c
        portable.c share.c target.c
    LINKS base policies policies_load policies_presets gate launcher launcher_certs
        launcher_workload Library::jansson fwctl fwctl_editing fwctl_firewall fwctl_hazards
        fwctl_options fwctl_supervisor)

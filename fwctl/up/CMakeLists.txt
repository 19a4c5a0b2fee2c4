folder_library(fwctl_up
    SOURCES detach.c entry.c fence.c loop.c target.c
    LINKS base policies policies_presets launcher launcher_seccomp launcher_workload fwctl
        fwctl_commands fwctl_firewall fwctl_hazards fwctl_options fwctl_supervisor)

folder_library(launcher_setup
    SOURCES carry.c filter.c filter_packages.c filter_toml.c filter_yaml.c state.c 
        tokens.c tokens_walk.c toolchains.c tools.c
    LINKS base policies launcher_fs launcher_git launcher_workload)

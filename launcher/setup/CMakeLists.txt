folder_library(launcher_setup
    SOURCES carry.c filter.c filter_toml.c filter_yaml.c state.c toolchains.c tools.c
    LINKS base launcher_fs launcher_git launcher_workload)

folder_library(launcher_setup
    SOURCES filter.c filter_toml.c filter_yaml.c tools.c
    LINKS base)

folder_library(launcher_workload
    SOURCES command.c environment.c launch.c
    LINKS base policies)

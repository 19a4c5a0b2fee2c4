folder_library(launcher_workload
    SOURCES command.c environment.c exec_request.c launch.c opener.c
    LINKS base policies)

folder_library(launcher_cgroup
    SOURCES cgroup.c files.c parent.c scope.c scope_bus.c
    LINKS base policies)

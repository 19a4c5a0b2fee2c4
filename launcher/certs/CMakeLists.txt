folder_library(launcher_certs
    SOURCES keystore.c roots.c
    LINKS base policies launcher_workload Library::crypto)

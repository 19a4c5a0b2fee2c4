folder_library(gate_ssh
    SOURCES filter.c judge.c key.c known_hosts.c wire.c
    LINKS base gate Library::crypto)

folder_library(dns_server
    SOURCES query.c tcp.c udp.c
    LINKS base dns enforce Library::event)

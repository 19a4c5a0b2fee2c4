folder_library(dns
    SOURCES hosts.c resolv_conf.c resolver.c response.c upstream.c wire.c
    LINKS base Library::cares Library::event)

add_subdirectory(server)

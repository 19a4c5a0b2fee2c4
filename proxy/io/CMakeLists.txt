folder_library(proxy_io
    SOURCES dialer.c stream.c
    LINKS base Library::event)

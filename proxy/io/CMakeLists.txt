folder_library(proxy_io
    SOURCES dialer.c layer.c pipes.c poller.c stream.c
    LINKS base Library::event)

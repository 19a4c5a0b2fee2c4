folder_library(proxy_h2
    SOURCES client.c h2.c origin.c stream.c
    LINKS base proxy_ingress proxy_io proxy_wire Library::nghttp2)

folder_library(proxy_ingress
    SOURCES explicit.c peek.c request.c sni.c socks.c transparent.c
    LINKS proxy proxy_h2 proxy_tls proxy_wire)

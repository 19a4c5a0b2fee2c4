folder_library(proxy_ingress
    SOURCES downstream.c http.c
    LINKS base policies proxy_auth proxy_io proxy_tls proxy_wire)

folder_library(proxy_tls
    SOURCES ca.c keys.c layer.c roots.c
    LINKS base policies proxy_auth proxy_io Library::crypto Library::ssl)

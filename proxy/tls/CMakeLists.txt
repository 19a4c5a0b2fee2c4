folder_library(proxy_tls
    SOURCES ca.c ca_names.c keys.c layer.c
    LINKS base policies proxy_auth proxy_io Library::crypto Library::ssl)

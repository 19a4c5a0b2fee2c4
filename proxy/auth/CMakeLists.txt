folder_library(proxy_auth
    SOURCES credentials.c keyring.c token.c
    LINKS base policies proxy_wire Library::crypto Library::jansson)

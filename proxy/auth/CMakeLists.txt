folder_library(proxy_auth
    SOURCES credentials.c identity.c keyring.c mask.c redactor.c renewal_queue.c screen.c token.c
    LINKS base policies enforce proxy_wire Library::crypto Library::jansson Library::z)

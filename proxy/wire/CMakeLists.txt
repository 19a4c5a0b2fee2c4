folder_library(proxy_wire
    SOURCES hello.c http_body.c http_field.c http_head.c socks.c
    LINKS base)

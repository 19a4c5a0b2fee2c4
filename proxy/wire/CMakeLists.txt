folder_library(proxy_wire
    SOURCES hello.c http_body.c http_field.c http_head.c http_response.c http_target.c socks.c
    LINKS base)

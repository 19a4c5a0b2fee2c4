folder_library(proxy_wire
    SOURCES git_commands.c hello.c http_body.c http_field.c http_head.c socks.c
    LINKS base Library::z)

folder_library(proxy
    SOURCES pool.c proxy.c push.c request.c response.c session.c upstream.c
    LINKS base policies enforce proxy_auth proxy_h2 proxy_ingress proxy_io proxy_tls proxy_wire)

add_subdirectory(auth)
add_subdirectory(h2)
add_subdirectory(ingress)
add_subdirectory(io)
add_subdirectory(tls)
add_subdirectory(wire)

folder_library(proxy
    SOURCES admission.c attempt.c exchange.c identity.c inspect.c parent.c proxy.c records.c relay.c reply.c
        session.c
    LINKS base policies enforce proxy_auth proxy_h2 proxy_ingress proxy_io proxy_tls proxy_wire)

add_subdirectory(auth)
add_subdirectory(h2)
add_subdirectory(ingress)
add_subdirectory(io)
add_subdirectory(tls)
add_subdirectory(wire)

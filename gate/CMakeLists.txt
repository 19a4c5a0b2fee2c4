folder_library(gate
    SOURCES confine.c control.c drain.c gate.c init_channel.c listeners.c metrics.c metrics_text.c
        nflog.c port_forward.c spawn.c
    LINKS base policies audit dns dns_server enforce proxy proxy_auth proxy_io proxy_wire
        Library::event Library::mnl Library::seccomp)

# protocol.h alone, for those who speak to the gate.
add_library(gate_protocol INTERFACE)
target_link_libraries(gate_protocol INTERFACE dns)

add_subdirectory(ssh)

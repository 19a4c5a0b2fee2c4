folder_library(fwctl
    SOURCES backlog.c grants.c instance.c layers.c say.c trusted.c
    LINKS base policies policies_load audit Library::jansson)

add_subdirectory(changes)
add_subdirectory(commands)
add_subdirectory(doctor)
add_subdirectory(editing)
add_subdirectory(exec)
add_subdirectory(firewall)
add_subdirectory(hazards)
add_subdirectory(logs)
add_subdirectory(options)
add_subdirectory(supervisor)
add_subdirectory(up)
add_subdirectory(vault)

add_executable(program main.c xdg_open.c)
target_link_libraries(program base fwctl fwctl_commands gate launcher launcher_vm
    launcher_workload policies_load)
set_target_properties(program PROPERTIES
    OUTPUT_NAME fwctl RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
install(TARGETS program)

# must_not_reach(LIBRARY PATTERN): fails if LIBRARY links, however indirectly, one that matches.
function(must_not_reach library pattern)
    set(pending ${library})
    while(pending)
        list(POP_FRONT pending current)
        list(APPEND seen ${current})
        get_property(links TARGET ${current} PROPERTY INTERFACE_LINK_LIBRARIES)
        foreach(link IN LISTS links)
            if(link MATCHES "^(${pattern})$")
                message(FATAL_ERROR "${library} must not link ${link}, but ${current} does")
            elseif(TARGET ${link} AND NOT link IN_LIST seen)
                list(APPEND pending ${link})
            endif()
        endforeach()
    endwhile()
endfunction()

must_not_reach(gate "Library::yaml|policies_(load|tools)|audit_read|launcher.*|fwctl.*")
must_not_reach(fwctl_firewall "gate|proxy.*|dns_server|enforce|fwctl.*")
must_not_reach(fwctl_supervisor "fwctl_(options|commands|supervisor)")

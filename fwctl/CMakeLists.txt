folder_library(fwctl
    SOURCES grants.c instance.c layers.c say.c trusted.c
    LINKS base policies policies_load audit Library::jansson)

add_subdirectory(commands)
add_subdirectory(doctor)
add_subdirectory(editing)
add_subdirectory(firewall)
add_subdirectory(hazards)
add_subdirectory(logs)
add_subdirectory(options)
add_subdirectory(supervisor)
add_subdirectory(up)
add_subdirectory(vault)

add_executable(program main.c)
target_link_libraries(program fwctl fwctl_commands gate launcher)
set_target_properties(program PROPERTIES
    OUTPUT_NAME fwctl RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
install(TARGETS program)

add_library(bench_tool STATIC tool.c)

foreach(name decisions log origin queries spawns tunnels)
    add_executable(bench-${name} ${name}.c)
    target_link_libraries(bench-${name} bench_tool)
    set_target_properties(bench-${name} PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endforeach()
target_link_libraries(bench-decisions policies_load)
target_link_libraries(bench-log audit)

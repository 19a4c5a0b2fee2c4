# fuzz_NAME.c is one libFuzzer program. scripts/fuzz supplies clang and the flags that instrument.
file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(fuzz_support STATIC ${support})
target_link_libraries(fuzz_support PUBLIC gate)
target_compile_definitions(fuzz_support PUBLIC SAMPLES="${PROJECT_SOURCE_DIR}/tests/samples/")

file(GLOB harnesses CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${harnesses})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} fuzz_support)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer -Wl,--wrap=clock_gettime)
endforeach()

# One file of the supervisor's is cheaper to build than its library.
target_sources(fuzz_control PRIVATE ${PROJECT_SOURCE_DIR}/fwctl/supervisor/asking.c)

# Likewise for the launcher's parsers and the command line's.
add_library(fuzz_parsers STATIC)
foreach(source
        launcher/cgroup_files launcher/command launcher/environment launcher/gitconfig
        launcher/keystore launcher/namespaces launcher/path launcher/readback launcher/roots
        launcher/scope_bus fwctl/editing/registries fwctl/editing/registries_clients
        fwctl/hazards/mounts fwctl/hazards/sudoers fwctl/hazards/view fwctl/say)
    target_sources(fuzz_parsers PRIVATE ${PROJECT_SOURCE_DIR}/${source}.c)
endforeach()
target_link_libraries(fuzz_parsers PUBLIC gate)
foreach(name bus gitconfig keystore mountinfo program registries sudoers)
    target_link_libraries(fuzz_${name} fuzz_parsers)
endforeach()

# fuzz_NAME.c is one libFuzzer program. scripts/fuzz supplies clang and the flags that instrument.
file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(fuzz_support STATIC ${support})
target_compile_definitions(fuzz_support PUBLIC SAMPLES="${PROJECT_SOURCE_DIR}/tests/samples/")

file(GLOB harnesses CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${harnesses})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} fuzz_support)
    link_included_folders(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer -Wl,--wrap=clock_gettime)
endforeach()

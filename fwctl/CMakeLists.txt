file(GLOB sources CONFIGURE_DEPENDS *.c */*.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(fwctl STATIC ${sources})
target_compile_definitions(fwctl PUBLIC FWCTL_VERSION="${PROJECT_VERSION}")
target_link_libraries(fwctl PUBLIC gate launcher Library::jansson Library::mnl Library::nftnl)
include(${PROJECT_SOURCE_DIR}/cmake/Feature.cmake)

add_executable(program main.c)
target_link_libraries(program fwctl)
set_target_properties(program PROPERTIES
    OUTPUT_NAME fwctl RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
install(TARGETS program)

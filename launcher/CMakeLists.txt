# The system call filter is compiled now rather than at each start, if this machine can run the tool.
set(programs ${CMAKE_CURRENT_BINARY_DIR}/filter_programs.c)
if(CMAKE_CROSSCOMPILING)
    file(CONFIGURE OUTPUT ${programs} CONTENT [[
#include "launcher/filter_private.h"
const struct sock_fprog filter_programs[2][FILTER_LAYERS] = {0};
]])
else()
    add_executable(filter_export filter_export.c filter_calls.c filter_rules.c)
    target_link_libraries(filter_export base Library::seccomp)
    add_custom_command(OUTPUT ${programs} COMMAND filter_export ${programs} DEPENDS filter_export)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/filter_export\\.c$")
add_library(launcher STATIC ${sources} ${programs})
target_link_libraries(launcher PUBLIC base policies Library::event Library::seccomp)

folder_library(launcher_seccomp
    SOURCES calls.c filter.c notify.c owners.c rules.c
    LINKS base policies Library::seccomp)

# The system call filter is compiled now rather than at each start, if this machine can run the tool.
set(programs ${CMAKE_CURRENT_BINARY_DIR}/filter_programs.c)
if(CMAKE_CROSSCOMPILING)
    file(CONFIGURE OUTPUT ${programs} CONTENT [[
#include "launcher/seccomp/private.h"
const struct sock_fprog seccomp_programs[2][SECCOMP_LAYERS] = {0};
]])
else()
    add_executable(filter_export export.c calls.c rules.c)
    target_link_libraries(filter_export base Library::seccomp)
    add_custom_command(OUTPUT ${programs} COMMAND filter_export ${programs} DEPENDS filter_export)
endif()
target_sources(launcher_seccomp PRIVATE ${programs})

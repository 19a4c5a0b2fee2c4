# Coverage counters, for scripts/coverage.
#
# The gate, init and other children cannot open a file, and leave by _exit or a signal. In Clang's
# continuous mode (%c) the counters are a shared mapping of a file, made before main() and inherited
# by every child, so nothing is written at exit. All runs of a program share one file (%m). Its
# folder is compiled in, since tests give fwctl an empty environment.

set(FWCTL_COVERAGE "" CACHE PATH "Count what runs, in files in this folder (needs Clang)")

if(FWCTL_COVERAGE)
    if(NOT CMAKE_C_COMPILER_ID STREQUAL Clang)
        message(FATAL_ERROR "FWCTL_COVERAGE needs Clang; add -DCMAKE_C_COMPILER=clang")
    endif()
    add_compile_options(
        -fprofile-instr-generate=${FWCTL_COVERAGE}/%m%c.profraw -fcoverage-mapping
        -fprofile-update=atomic "SHELL:-mllvm -runtime-counter-relocation"
        -grecord-command-line) # as GCC does unasked; a test reads the flags
    add_link_options(-fprofile-instr-generate)
endif()

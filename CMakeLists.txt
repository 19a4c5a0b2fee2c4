cmake_minimum_required(VERSION 3.18)
project(fwctl VERSION 0.1.0 LANGUAGES C)

option(FWCTL_BENCH "Build the benchmark's load generators" OFF)
option(FWCTL_FUZZ "Build the fuzzers (use scripts/fuzz)" OFF)
option(FWCTL_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(FWCTL_SHARED_LIBRARIES "Link shared libraries, even those that have an archive" OFF)
option(FWCTL_STATIC "Link everything in, the C library too; see scripts/package" OFF)
option(FWCTL_UNIT_TESTS "Build the unit tests (needs cmocka)" OFF)
option(FWCTL_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/Flags.cmake)
include(cmake/Coverage.cmake)
include(cmake/Libraries.cmake)
include(cmake/TestLinks.cmake)

add_compile_definitions(FWCTL_VERSION="${PROJECT_VERSION}")

# Each folder and subfolder is one library, which links only what it may use.
foreach(folder base policies audit dns enforce proxy gate launcher fwctl)
    add_subdirectory(${folder})
endforeach()

include(cmake/Install.cmake)
if(FWCTL_STATIC)
    include(cmake/Static.cmake)
endif()

if(FWCTL_UNIT_TESTS)
    enable_testing()
    add_subdirectory(tests/unit)
endif()

if(FWCTL_FUZZ)
    add_subdirectory(tests/fuzz)
endif()

if(FWCTL_BENCH)
    add_subdirectory(tests/bench)
endif()

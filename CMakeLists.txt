cmake_minimum_required(VERSION 3.18)
project(fwctl VERSION 0.1.0 LANGUAGES C)

option(FWCTL_BENCH "Build the benchmark's load generators" OFF)
option(FWCTL_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(FWCTL_UNIT_TESTS "Build the unit tests (needs cmocka)" OFF)
option(FWCTL_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/Flags.cmake)

find_package(PkgConfig REQUIRED)
pkg_check_modules(cares REQUIRED IMPORTED_TARGET libcares)
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto>=3)
pkg_check_modules(event REQUIRED IMPORTED_TARGET libevent_core>=2.1)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(mnl REQUIRED IMPORTED_TARGET libmnl)
pkg_check_modules(nftnl REQUIRED IMPORTED_TARGET libnftnl)
pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET libnghttp2)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
pkg_check_modules(ssl REQUIRED IMPORTED_TARGET libssl>=3)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-0.1)

# Each folder is one library, and links only the folders before it that it may use.
foreach(folder base policies audit dns proxy gate launcher fwctl)
    add_subdirectory(${folder})
endforeach()

if(FWCTL_UNIT_TESTS)
    enable_testing()
    add_subdirectory(tests/unit)
endif()

if(FWCTL_BENCH)
    add_subdirectory(tests/bench)
endif()

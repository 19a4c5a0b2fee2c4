# The libraries, each as the target Library::NAME.
#
# Loading nine shared libraries is a fifth of the time that `run` takes to start. So those that have
# an archive are linked into the program, unless FWCTL_SHARED_LIBRARIES is on, as it should be for a
# distribution's package.

find_package(PkgConfig REQUIRED)

# find_archives(NAME RESULT): NAME's archive and what that needs, or nothing if it has none or a need
# is not installed. What is part of the C library stays shared.
function(find_archives name result)
    set(found)
    foreach(library ${${name}_STATIC_LIBRARIES})
        if(library MATCHES "^(c|dl|m|pthread|rt)$")
            list(APPEND found ${library})
            continue()
        endif()
        find_library(${library}_ARCHIVE lib${library}.a HINTS ${${name}_STATIC_LIBRARY_DIRS})
        find_library(${library}_SHARED lib${library}.so HINTS ${${name}_STATIC_LIBRARY_DIRS})
        if(${library}_ARCHIVE)
            list(APPEND found ${${library}_ARCHIVE})
        elseif(found AND ${library}_SHARED AND NOT FWCTL_STATIC)
            list(APPEND found ${${library}_SHARED})
        else()
            return()
        endif()
    endforeach()
    set(${result} ${found} PARENT_SCOPE)
endfunction()

function(use_library name module)
    pkg_check_modules(${name} REQUIRED ${module})
    set(archives)
    if(NOT FWCTL_SHARED_LIBRARIES)
        find_archives(${name} archives)
    endif()
    add_library(Library::${name} INTERFACE IMPORTED)
    target_include_directories(Library::${name} INTERFACE ${${name}_INCLUDE_DIRS})
    if(archives)
        target_link_libraries(Library::${name} INTERFACE ${archives})
    elseif(FWCTL_STATIC)
        message(FATAL_ERROR "FWCTL_STATIC needs archives of ${${name}_STATIC_LIBRARIES}; "
            "scripts/package gets them")
    else()
        target_link_libraries(Library::${name} INTERFACE ${${name}_LINK_LIBRARIES})
    endif()
endfunction()

use_library(cares libcares)
use_library(crypto libcrypto>=3)
use_library(event libevent_core>=2.1)
use_library(jansson jansson)
use_library(mnl libmnl)
use_library(nftnl libnftnl)
use_library(nghttp2 libnghttp2)
use_library(seccomp libseccomp)
use_library(ssl libssl>=3)
use_library(yaml yaml-0.1)
use_library(z zlib)

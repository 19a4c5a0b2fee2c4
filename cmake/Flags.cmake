include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE)
add_compile_options(
    -Wall -Wextra -Wformat=2 -Wimplicit-fallthrough -Wmissing-prototypes -Wshadow
    -Wstrict-prototypes -Wundef -Wvla -Wwrite-strings -Wno-format-truncation
    -UNDEBUG # an assertion that fails ends the gate, which closes the network
    -fno-strict-aliasing -fstack-clash-protection -fstack-protector-strong)
add_link_options(-pie -Wl,--as-needed -Wl,-z,now -Wl,-z,relro -Wl,-z,noexecstack)

# The fewer pages of relocations there are to read, the sooner it starts.
include(CheckLinkerFlag)
check_linker_flag(C "-Wl,--fatal-warnings,-z,pack-relative-relocs" CAN_PACK_RELOCATIONS)
if(CAN_PACK_RELOCATIONS)
    add_link_options(-Wl,-z,pack-relative-relocs)
endif()

if(FWCTL_WERROR)
    add_compile_options(-Werror)
endif()

if(FWCTL_SANITIZE)
    add_compile_options(
        -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
elseif(NOT CMAKE_BUILD_TYPE STREQUAL Debug)
    add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
endif()

# folder_library(NAME LINKS...): every C file of the current folder, as one static library.
function(folder_library name)
    file(GLOB sources CONFIGURE_DEPENDS *.c)
    add_library(${name} STATIC ${sources})
    target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE)
add_compile_options(
    -Wall -Wextra -Wformat=2 -Wimplicit-fallthrough -Wmissing-prototypes -Wshadow
    -Wstrict-prototypes -Wundef -Wvla -Wwrite-strings $<$<C_COMPILER_ID:GNU>:-Wno-format-truncation>
    -UNDEBUG # an assertion that fails ends the gate, which closes the network
    -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=
    -fno-delete-null-pointer-checks -fno-strict-aliasing
    -fstack-clash-protection -fstack-protector-strong)
add_link_options(-Wl,--as-needed -Wl,-z,now -Wl,-z,relro -Wl,-z,noexecstack -Wl,-z,separate-code)
if(NOT FWCTL_STATIC)
    add_link_options(-pie)
endif()

include(CheckCSourceCompiles)
include(CheckLinkerFlag)

# add_if_it_compiles(RESULT CONDITION FLAGS...): adds FLAGS if they make the preprocessor's
# CONDITION true, with no warning.
function(add_if_it_compiles result condition)
    list(JOIN ARGN " " flags)
    set(CMAKE_REQUIRED_FLAGS "-O2 -Werror ${flags}")
    check_c_source_compiles(
        "#include <string.h>\n#if ${condition}\nint main(void) { return 0; }\n#endif" ${result})
    if(${result})
        add_compile_options(${ARGN})
    endif()
endfunction()

add_if_it_compiles(HAS_CET __CET__ -fcf-protection=full)
add_if_it_compiles(HAS_BRANCH_PROTECTION __ARM_FEATURE_BTI_DEFAULT -mbranch-protection=standard)

# The fewer pages of relocations there are to read, the sooner it starts.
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
    add_compile_options(-fno-strict-overflow) # not above, where it would blind UBSan
    add_if_it_compiles(HAS_FORTIFY_3 "__USE_FORTIFY_LEVEL == 3"
        -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3)
    if(NOT HAS_FORTIFY_3)
        add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
    endif()
endif()

# folder_library(NAME SOURCES FILE... LINKS LIBRARY...): the current folder as a static library.
function(folder_library name)
    cmake_parse_arguments(folder "" "" "SOURCES;LINKS" ${ARGN})
    add_library(${name} STATIC ${folder_SOURCES})
    target_link_libraries(${name} PUBLIC ${folder_LINKS})
endfunction()

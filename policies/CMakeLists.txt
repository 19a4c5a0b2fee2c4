folder_library(policies base Library::seccomp Library::yaml)

file(GLOB presets CONFIGURE_DEPENDS presets/*.yaml)
set(table ${CMAKE_CURRENT_BINARY_DIR}/preset_table.c)
add_custom_command(OUTPUT ${table}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${table} -P ${CMAKE_CURRENT_SOURCE_DIR}/presets/embed.cmake
    DEPENDS presets/embed.cmake ${presets}
    VERBATIM)
target_sources(policies PRIVATE ${table})

folder_library(policies_presets
    SOURCES presets.c
    LINKS base)

file(GLOB presets CONFIGURE_DEPENDS *.yaml)
set(table ${CMAKE_CURRENT_BINARY_DIR}/preset_table.c)
add_custom_command(OUTPUT ${table}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${table} -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
    DEPENDS embed.cmake ${presets}
    VERBATIM)
target_sources(policies_presets PRIVATE ${table})

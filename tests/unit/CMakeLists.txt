pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# FOLDER/test_NAME.c is one program, which takes what it needs from the libraries and support/.
file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(unit_support STATIC ${support})
target_link_libraries(unit_support PUBLIC base PkgConfig::cmocka Library::ssl)

file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
foreach(source ${tests})
    get_filename_component(folder ${source} DIRECTORY)
    get_filename_component(name ${source} NAME_WE)
    string(REPLACE test_ test_${folder}_ name ${name})
    add_executable(${name} ${source})
    target_link_libraries(${name} unit_support)
    link_included_folders(${name} ${CMAKE_CURRENT_SOURCE_DIR}/${source})
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

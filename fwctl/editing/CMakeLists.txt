folder_library(fwctl_editing
    SOURCES edit_file.c edit_notes.c init_devcontainer.c init_push.c project.c
        registries.c registries_clients.c secret_files.c
    LINKS base policies policies_load policies_presets policies_tools fwctl
        launcher_fs launcher_git launcher_setup Library::jansson)
include(${PROJECT_SOURCE_DIR}/cmake/Feature.cmake)

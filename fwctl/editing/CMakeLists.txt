folder_library(fwctl_editing
    SOURCES devcontainer_compose.c devcontainer_config.c devcontainer_policy.c devcontainer_text.c
        devcontainer_mounts.c devcontainer_vet.c jsonc.c
        edit_ceiling.c edit_file.c edit_notes.c imports.c init_devcontainer.c init_push.c project.c
        registries.c registries_clients.c secret_files.c
    LINKS base policies policies_load policies_presets policies_tools fwctl
        launcher launcher_fs launcher_git launcher_setup Library::jansson Library::yaml)
include(${PROJECT_SOURCE_DIR}/cmake/Feature.cmake)

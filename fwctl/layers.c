#include "fwctl/layers.h"

#include <sys/stat.h>

#include "base/folders.h"

/* A file that is there but cannot be read goes in too, so that it is an error and not ignored. */
static bool add_if_present(struct strings *files, const char *folder)
{
    AUTO_FREE char *path = folder_join(folder, "fwctl.yaml");
    struct stat status;

    return path && (lstat(path, &status) < 0 || strings_add(files, path));
}

struct policy *layers_load(const struct options *options, struct error *error)
{
    CLEANUP(strings_free) struct strings files = {0};
    AUTO_FREE char *config = options->policy_files.count == 0 ? folder_config() : NULL;
    bool is_listed =
        add_if_present(&files, "/etc/fwctl") && (!config || add_if_present(&files, config));

    for (size_t i = 0; is_listed && i < options->policy_files.count; i++)
        is_listed = strings_add(&files, options->policy_files.items[i]);
    if (!is_listed) {
        error_no_memory(error);
        return NULL;
    }
    return policy_load(&files, options->policy_flags, options->policy_flag_count, error);
}

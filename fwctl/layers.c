#include "fwctl/layers.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/folders.h"

/*
 * A file that may be there but cannot be read goes in too, so that it is an error. The exception is
 * a home that is not this user's own, as sudo and su can leave in $HOME.
 */
static bool add_if_present(struct strings *files, const char *path, bool may_be_foreign)
{
    struct stat status;

    if (lstat(path, &status) < 0 && (errno == ENOENT || errno == ENOTDIR || may_be_foreign))
        return true;
    return strings_add(files, path);
}

static struct policy *load_all(const struct options *options, struct error *error)
{
    CLEANUP(strings_free) struct strings files = {0};
    AUTO_FREE char *config = options->policy_files.count == 0 ? folder_config() : NULL;
    AUTO_FREE char *own = config ? folder_join(config, "fwctl.yaml") : NULL;
    bool is_listed = add_if_present(&files, LAYERS_SYSTEM_POLICY, false) &&
                     (!config || (own && add_if_present(&files, own, access(config, F_OK) < 0)));

    for (size_t i = 0; is_listed && i < options->policy_files.count; i++)
        is_listed = strings_add(&files, options->policy_files.items[i]);
    if (!is_listed) {
        error_no_memory(error);
        return NULL;
    }
    return policy_load(&files, options->policy_flags, options->policy_flag_count, error);
}

struct policy *layers_load(const struct options *options, struct error *error)
{
    return options->closed ? policy_load(NULL, NULL, 0, error) : load_all(options, error);
}

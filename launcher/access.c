#include "launcher/access.h"

bool access_restrict_view(UNUSED const struct view *view, const struct policy *policy,
                          UNUSED const struct command *command, UNUSED const char *search_path,
                          int *abi, struct error *error)
{
    const struct filesystem_policy *files = &policy->filesystem;

    *abi = 0;
    return !(files->workspace || files->home || files->hide.count || files->protect.count ||
             files->sockets.count || policy->process.commands.count || policy->limits.disk) ||
           error_set(error, "this build cannot enforce that key");
}

bool access_restrict_in_place(const struct policy *policy, const struct command *command,
                              const char *search_path, int *abi, struct error *error)
{
    if (policy->filesystem.read.count + policy->filesystem.write.count > 0)
        return error_set(
            error,
            "`up` cannot apply the policy's filesystem keys; remove them, or use `fwctl run`");
    return access_restrict_view(NULL, policy, command, search_path, abi, error);
}

#include "fwctl/supervisor/placement.h"

#include "base/path.h"
#include "fwctl/control_protocol.h"
#include "launcher/launcher.h"

const struct placement_kind placements[] = {
    [PLACEMENT_RUN] = {CONTROL_PLACEMENT_RUN, "environment", .has_fence = true, .is_sandbox = true},
    [PLACEMENT_UP] = {"up", .has_fence = true, .is_lasting = true, .shares_network = true},
    [PLACEMENT_OUTSIDE] = {"outside", .has_fence = true, .is_lasting = true},
    [PLACEMENT_INTERFACE] = {"interface", .has_fence = true, .is_lasting = true,
                             .shares_network = true, .names_clients = true},
    [PLACEMENT_SERVE] = {CONTROL_PLACEMENT_SERVE, .shares_network = true, .names_clients = true},
    [PLACEMENT_SPLIT] = {CONTROL_PLACEMENT_SPLIT, "environment", .has_fence = true,
                         .is_split = true},
};

static bool is_mounted(const struct placement *placement, const char *path)
{
    return placement->mounted && path_passes_through(path, placement->mounted);
}

bool placement_can_write(const struct placement *placement, const char *path, struct error *how)
{
    if (placement->kind->is_split)
        return is_mounted(placement, path) &&
               !error_set(how, "it is in %s, which the container mounts", placement->mounted);
    if (!placement->kind->is_sandbox)
        return placement->has_hazards && hazards_can_write(&placement->hazards, path, how);
    error_set(how, "it is in a writable folder, where replacing the file ends its protection");
    return launcher_can_write(placement->launcher, path);
}

bool placement_check_unshared(const struct placement *placement, const char *path, const char *what,
                              const char *remedy, struct error *error)
{
    return !path || !is_mounted(placement, path) ||
           error_set(error, "%s is %s, and the container could read or change it in %s; %s", path,
                     what, placement->mounted, remedy);
}

bool placement_check_keys(const struct placement *placement, const struct supervisor_config *config,
                          struct error *error)
{
    return placement_check_unshared(placement, config->key_folder, "the folder of the seal key",
                                    "move it elsewhere", error) &&
           placement_check_unshared(placement, config->keys.ca_key, "the authority's key",
                                    "move it elsewhere", error);
}

bool placement_check_secrets(const struct placement *placement, const struct policy *policy,
                             struct error *error)
{
    for (size_t i = 0; i < policy->secrets.count; i++)
        if (!placement_check_unshared(placement, policy->secrets.items[i].file, "a secret's file",
                                      "move it elsewhere", error))
            return false;
    return true;
}

#include "fwctl/supervisor/placement.h"

#include "fwctl/control_protocol.h"
#include "launcher/launcher.h"

const struct placement_kind placements[] = {
    [PLACEMENT_RUN] = {CONTROL_PLACEMENT_RUN, "environment", .has_fence = true, .is_sandbox = true},
    [PLACEMENT_UP] = {"up", .has_fence = true, .is_lasting = true, .shares_network = true},
    [PLACEMENT_OUTSIDE] = {"outside", .has_fence = true, .is_lasting = true},
    [PLACEMENT_INTERFACE] = {"interface", .has_fence = true, .is_lasting = true,
                             .shares_network = true, .names_clients = true},
    [PLACEMENT_SERVE] = {CONTROL_PLACEMENT_SERVE, .shares_network = true, .names_clients = true},
};

bool placement_can_write(const struct placement *placement, const char *path, struct error *how)
{
    if (!placement->kind->is_sandbox)
        return placement->has_hazards && hazards_can_write(&placement->hazards, path, how);
    error_set(how, "it is in a writable folder, where replacing the file ends its protection");
    return launcher_can_write(placement->launcher, path);
}

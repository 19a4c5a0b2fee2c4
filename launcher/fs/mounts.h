#pragma once

#include "base/error.h"
#include "launcher/fs/plan.h"

/* Each of Docker's three defaults stops the start at another step, so each error names them all. */
#define ADVICE_IN_DOCKER                                                                           \
    "start the container with --security-opt seccomp=unconfined --security-opt "                   \
    "systempaths=unconfined --security-opt apparmor=unconfined, or use `fwctl up` in it"

/*
 * Builds a settled plan and makes it the root of this process, which must be pid 1 and alone in its
 * mount namespace. `*denials` becomes an append-only descriptor for the plan's MOUNT_DENIALS, and
 * `*scratch` a descriptor through which the supervisor sees the scratch space.
 */
bool mounts_apply(const struct plan *plan, int *denials, int *scratch, struct error *error);

/*
 * From outside a live sandbox: mounts an entry of its plan again. For one that `needs_point`, it
 * makes only that.
 */
bool mounts_mend(const struct plan *plan, const struct mount *mount, int user_namespace,
                 int mount_namespace, struct error *error);

/*
 * Landlock for the workload: a second layer under the view, and the only one in place. Each of
 * these binds the calling process, which must have no_new_privs.
 */
#pragma once

#include "launcher/fs/plan.h"
#include "policies/policy.h"

/*
 * Inside the view. It also enforces process.commands. `*abi` is the version that was applied, or 0
 * if none was and none was needed.
 */
bool landlock_restrict_view(const struct plan *plan, const struct process_policy *policy,
                            const char *search_path, int *abi, struct error *error);

/* With no mounts: only what the plan shows can be reached, and the files in `readable`. */
bool landlock_restrict_in_place(const struct plan *plan, const struct strings *readable,
                                struct error *error);

/* If there are any, only these run, with their interpreters. A folder stands for all in it. */
bool landlock_limit_commands(const struct strings *names, const char *search_path,
                             struct error *error);

/* A secret's command runs outside, as the user, so the workload must have no say in what it does.
 */
#pragma once

#include <limits.h>

#include "fwctl/supervisor/placement.h"
#include "policies/policy.h"

/*
 * Finds the program, which is "" if there is none. Fails if the workload can write that, its
 * interpreter, or a path in an argument.
 */
bool secret_vet_command(const struct placement *placement, const struct strings *command,
                        char program[PATH_MAX], struct error *error);

/* The same, for each command of a policy. */
bool secret_vet_policy(const struct placement *placement, const struct policy *policy,
                       struct error *error);

/* This process's variables, less the paths that the workload can write. False without memory. */
bool secret_vet_environment(const struct placement *placement, struct strings *environment);

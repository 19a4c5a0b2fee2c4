/* A policy's roles, for code that must go through them all. To decide, use policy_for_role. */
#pragma once

#include "policies/policy.h"

struct role {
    char *name;
    struct network_policy own; /* only `allow` and `deny` */

    /* The gate's keys, with `own` among the rules. It owns its index and its two arrays of rules,
     * and borrows all else. */
    struct policy merged;
};

/* Gives each role its `merged`, once the rest of the policy is complete. */
bool roles_merge(struct policy *policy, struct error *error);

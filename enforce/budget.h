/*
 * Wildcard budgets. A wildcard lets the workload choose part of a name, which then travels to
 * somebody's DNS server, so each wildcard admits only so many new names and chosen bytes an hour.
 * The labels in "_service._proto.NAME" are chosen too, so NAME's rule pays, even an exact one.
 *
 * It holds no pointers, so it outlives a policy and a process. Zeroed is unspent.
 */
#pragma once

#include "policies/policy.h"

enum {
    BUDGET_WINDOW_MS = 60 * 60 * 1000,
    BUDGET_WAYS = 8,
    BUDGET_ACCOUNT_SETS = 16384,
    BUDGET_NAME_SETS = 32768,
};

struct budget_account {
    uint64_t pattern; /* a hash; 0 is a free slot */
    uint64_t window_start;
    uint64_t names;
    uint64_t bytes;
};

struct budgets {
    struct budget_account accounts[BUDGET_ACCOUNT_SETS][BUDGET_WAYS];
    uint64_t known[BUDGET_NAME_SETS][BUDGET_WAYS]; /* hashes of paid names, latest used first */
};

/*
 * Pays for `name`, which `rule` allowed, or returns false. A name that was paid for is free from
 * then on, as is an exact rule's own name, and any under "**". Rules that differ only in port share
 * a budget. Each `client` has its own; it is 0 where clients are not told apart.
 */
bool budgets_charge(struct budgets *budgets, const struct policy *policy, const struct rule *rule,
                    const struct hostname *name, uint64_t client, uint64_t now);

/* After a charge has failed: whether that was for want of bytes alone. */
bool budgets_have_names(struct budgets *budgets, const struct policy *policy,
                        const struct rule *rule, uint64_t client, uint64_t now);

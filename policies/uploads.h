/*
 * What has been sent under each upload budget. It holds no pointers, so it outlives a policy and a
 * process. Zeroed is unspent.
 */
#pragma once

#include "policies/policy.h"

enum {
    UPLOAD_ACCOUNTS_MAX = 1 << 16
};

struct uploads {
    struct upload_account {
        uint64_t key; /* a hash; 0 is a free slot */
        uint64_t spent;
    } accounts[UPLOAD_ACCOUNTS_MAX];
};

/*
 * The bytes spent under `rule` by `client`, which is 0 where clients are not told apart. Accounts
 * never move, and follow a rule's pattern and ports, not its size. NULL if there is no room for
 * another: forgetting one would refill it.
 */
uint64_t *uploads_account(struct uploads *uploads, const struct rule *rule, uint64_t client);

/*
 * What has been sent under each upload budget. It holds no pointers, so it outlives a policy and a
 * process. Zeroed is unspent.
 */
#pragma once

#include "policies/policy.h"

enum {
    UPLOAD_ACCOUNTS_MAX = 1 << 16,
    UPLOAD_SLOTS = 2 * UPLOAD_ACCOUNTS_MAX,
};

struct upload_account {
    uint64_t key; /* a hash; 0 is a free slot */
    uint64_t spent;
    int64_t expires; /* with the last of the tokens that used it, in seconds of the wall clock */
};

struct uploads {
    size_t count;
    size_t longest_probe;
    struct upload_account slots[UPLOAD_SLOTS];
};

/*
 * The account of `client` under `rule`, which is kept at least until `expires`. `client` is 0 where
 * clients are not told apart. Accounts never move, and follow a rule's pattern and ports, not its
 * size. NULL if there is no room for another: forgetting one would refill it.
 */
struct upload_account *uploads_account(struct uploads *uploads, const struct rule *rule,
                                       uint64_t client, int64_t expires);

/* Until room is short, a client that comes back with a new token finds its account as it was. */
static inline bool uploads_need_room(const struct uploads *uploads)
{
    return uploads->count >= UPLOAD_ACCOUNTS_MAX - UPLOAD_ACCOUNTS_MAX / 8;
}

static inline bool uploads_are_full(const struct uploads *uploads)
{
    return uploads->count >= UPLOAD_ACCOUNTS_MAX;
}

/* Frees the accounts that expired before `now`. */
void uploads_expire(struct uploads *uploads, int64_t now);

/*
 * The checks that a name passes on its way out, and the record of them. A DNS query and a
 * connection both come through here, so no way in can have a verdict of its own.
 */
#pragma once

#include "audit/rate_limit.h"
#include "dns/resolver.h"
#include "enforce/address_book.h"
#include "enforce/approvals.h"
#include "enforce/budget.h"
#include "enforce/counters.h"
#include "enforce/denials.h"
#include "enforce/expansions.h"
#include "enforce/explain.h"
#include "enforce/uploads.h"
#include "policies/parent.h"

enum {
    CHECKPOINT_NAMES_MAX = BOOK_WAYS + 64
};

struct totals {
    uint64_t last_conn;
    uint64_t queries;     /* allowed */
    uint64_t connections; /* allowed */
    uint64_t denials;
    uint64_t observed; /* passed in observe mode, and would have been denied */
    uint64_t bytes_out;
    uint64_t bytes_in;
};

/* What must survive a reload and a restart of the gate. It holds no pointers. Zeroed is new. */
struct ledger {
    struct chain chain;
    struct audit_quota quota;
    struct totals totals;
    uint32_t lost_notices; /* of dropped packets: the kernel's count, when it was last read */
    struct measures measures;
    struct denials denials;
    struct denials failures; /* of hosts that could not be reached, or await approval */
    struct approvals approvals;
    struct budgets budgets;
    struct uploads uploads;
    struct book book;
    struct fold fold;
};

/* A client that has shown a token. Wherever one is asked for, NULL is one that has not. */
struct client {
    const char *name;
    const char *role;
    uint64_t hash;   /* of its name, which its budgets go by */
    int64_t expires; /* its token */
};

static inline uint64_t client_hash(const struct client *client)
{
    return client ? client->hash : 0;
}

struct checkpoint {
    const struct policy *policy;
    struct own_addresses own;
    struct parent parent;
    struct cursor bypass; /* the hosts that are not reached through it */
    struct resolver *resolver;
    struct ledger *ledger;
    struct audit_log log;
    uint64_t *budget; /* of the fold, which pays for the denial that is being recorded */
    struct expansions expansions;
    struct waiters held;       /* connections that await approval */
    const char *allow_command; /* see denial_explain */
    int denials_fd;            /* each new denial is added to this file, unless it is -1 */
    bool names_clients;        /* records carry the client's address */
};

enum passage {
    PASSAGE_PENDING, /* the waiter will be woken; then ask again, from the decision on */
    PASSAGE_DENIED,
    PASSAGE_ALLOWED, /* though the answer may be empty */
};

static inline const struct policy *checkpoint_policy(const struct checkpoint *checkpoint,
                                                     const struct client *client)
{
    return client ? policy_for_role(checkpoint->policy, client->role) : checkpoint->policy;
}

/* Port 0 asks whether any port of `host` is reached through it. */
static inline bool checkpoint_uses_parent(const struct checkpoint *checkpoint,
                                          const struct host *host, uint16_t port)
{
    return checkpoint->parent.port && !parent_is_bypassed(checkpoint->bypass, host, port);
}

/* policy_decide, as the mode changes it. `is_approved` is for a connection that had a yes for once.
 */
struct decision checkpoint_decide(const struct checkpoint *checkpoint, const struct client *client,
                                  const struct host *host, uint16_t port, bool is_approved);

/* Ask mode. Puts a question, and has `waiter` wait for its answer; false if there are too many. */
bool checkpoint_hold(struct checkpoint *checkpoint, const struct host *host, uint16_t port,
                     struct waiter *waiter);

/* Wakes what is held, after an answer, a time-out or a reload. */
void checkpoint_release(struct checkpoint *checkpoint);

/* An address to answer with, for a name that may not be resolved yet. */
struct address checkpoint_stand_in(struct checkpoint *checkpoint, const struct hostname *name);

/* Pays the wildcard budget for a name that `denial->decision` allows. If it cannot, that says so.
 */
bool checkpoint_charge(struct checkpoint *checkpoint, const struct client *client,
                       struct denial *denial);

/*
 * Takes a name that has been paid for through the resolver and address vetting. `answer` keeps only
 * the addresses that passed. If it is denied, `denial` says why, and may point into `answer`.
 * `source` is as in a struct fold_key.
 */
enum passage checkpoint_resolve(struct checkpoint *checkpoint, const struct client *client,
                                const struct address *source, struct denial *denial,
                                struct waiter *waiter, struct answer *answer);

/* While the log takes no new traffic, turns `denial` into the one for that, and returns false. */
bool checkpoint_is_open(const struct checkpoint *checkpoint, struct denial *denial);

/* The names of `address`, from the address book and then the hosts file; returns how many. */
size_t checkpoint_names(struct checkpoint *checkpoint, const struct address *address,
                        struct hostname names[CHECKPOINT_NAMES_MAX]);

/*
 * The name that a connection to `address` and `port` stands for: the latest one with a tcp rule for
 * that port, else one with any rule for it, else any. False if the address has no name with a rule.
 */
bool checkpoint_name_address(struct checkpoint *checkpoint, const struct endpoint *destination,
                             struct host *host);

/*
 * PASSAGE_DENIED if `destination` belongs to a name that inspection or a budget binds, which goes
 * in `host`; or, not `is_certain`, if such a name's lookup failed. PASSAGE_PENDING while `host` is
 * looked up; with no `waiter`, nothing is asked upstream.
 */
enum passage checkpoint_find_restricted(struct checkpoint *checkpoint, const struct client *client,
                                        const struct endpoint *destination, struct waiter *waiter,
                                        struct host *host, bool *is_certain);

/* Counts a denial, and tells the user and the workload of it. `line`, unless NULL, gets the words.
 */
void checkpoint_explain(struct checkpoint *checkpoint, const struct denial *denial,
                        struct buffer *line);

/* Tells of something that observe mode let through, if `passed` is such. */
void checkpoint_explain_excused(struct checkpoint *checkpoint, const struct denial *passed);

void checkpoint_tell_workload(const struct checkpoint *checkpoint, struct cursor text);

/* Explains the denied names that were held as expansions until `now`, and proved not to be. */
void checkpoint_explain_meant(struct checkpoint *checkpoint, uint64_t now);

/* Tells the user that an allowed host could not be reached, which looks much like a denial. */
void checkpoint_explain_failure(struct checkpoint *checkpoint, const struct host *host,
                                uint16_t port, const char *error, struct buffer *line);

/*
 * Starts a denial's record, or returns NULL if it was folded into a count. `source` is as in a
 * struct fold_key. The second call ends that record, and any other of the same denial.
 */
struct buffer *checkpoint_begin_denial(struct checkpoint *checkpoint, const char *event,
                                       const struct client *client, const struct address *source,
                                       const struct denial *denial);
void checkpoint_end_denial(struct checkpoint *checkpoint);

/* Members that several kinds of record share. */
void checkpoint_add_client(const struct checkpoint *checkpoint, struct buffer *record,
                           const struct address *client);
void record_add_answers(struct buffer *record, const struct address *addresses, size_t count);
void record_add_verdict(struct buffer *record, const struct decision *decision);

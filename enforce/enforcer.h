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
    ENFORCER_NAMES_MAX = ADDRESS_BOOK_WAYS + 64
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
struct shared_state {
    struct chain chain;
    struct audit_quota quota;
    struct totals totals;
    uint32_t lost_notices; /* of dropped packets: the kernel's count, when it was last read */
    struct counters counters;
    struct denials denials;
    struct denials failures; /* of hosts that could not be reached, or await approval */
    struct approvals approvals;
    struct budgets budgets;
    struct uploads uploads;
    struct address_book address_book;
    struct rate_limit rate_limit;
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

struct enforcer {
    const struct policy *policy;
    struct own_addresses own;
    struct parent parent;
    struct cursor bypass; /* the hosts that are not reached through it */
    struct resolver *resolver;
    struct shared_state *shared;
    struct audit_log log;
    uint64_t *budget; /* of the fold, which pays for the denial that is being recorded */
    struct expansions expansions;
    struct waiters held;       /* connections that await approval */
    const char *allow_command; /* see verdict_explain */
    int denials_fd;            /* each new denial is added to this file, unless it is -1 */
    bool names_clients;        /* records carry the client's address */
};

enum admission {
    ADMISSION_PENDING, /* the waiter will be woken; then ask again, from the decision on */
    ADMISSION_DENIED,
    ADMISSION_ALLOWED, /* though the answer may be empty */
};

static inline const struct policy *enforcer_policy(const struct enforcer *enforcer,
                                                   const struct client *client)
{
    return client ? policy_for_role(enforcer->policy, client->role) : enforcer->policy;
}

/* Port 0 asks whether any port of `host` is reached through it. */
static inline bool enforcer_uses_parent(const struct enforcer *enforcer, const struct host *host,
                                        uint16_t port)
{
    return enforcer->parent.port && !parent_is_bypassed(enforcer->bypass, host, port);
}

/* policy_decide, as the mode changes it. `is_approved` is for a connection that had a yes for once.
 */
struct decision enforcer_decide(const struct enforcer *enforcer, const struct client *client,
                                const struct host *host, uint16_t port, bool is_approved);

/* Ask mode. Puts a question, and has `waiter` wait for its answer; false if there are too many. */
bool enforcer_hold(struct enforcer *enforcer, const struct host *host, uint16_t port,
                   struct waiter *waiter);

/* Wakes what is held, after an answer, a time-out or a reload. */
void enforcer_release(struct enforcer *enforcer);

/* An address to answer with, for a name that may not be resolved yet. */
struct address enforcer_stand_in(struct enforcer *enforcer, const struct hostname *name);

/* Pays the wildcard budget for a name that `denial->decision` allows. If it cannot, that says so.
 */
bool enforcer_charge(struct enforcer *enforcer, const struct client *client,
                     struct verdict *verdict);

/*
 * Takes a name that has been paid for through the resolver and address vetting. `answer` keeps only
 * the addresses that passed. If it is denied, `denial` says why, and may point into `answer`.
 * `source` is as in a struct rate_limit_key.
 */
enum admission enforcer_resolve(struct enforcer *enforcer, const struct client *client,
                                const struct address *source, struct verdict *verdict,
                                struct waiter *waiter, struct answer *answer);

/* While the log takes no new traffic, turns `denial` into the one for that, and returns false. */
bool enforcer_is_open(const struct enforcer *enforcer, struct verdict *verdict);

/* The names of `address`, from the address book and then the hosts file; returns how many. */
size_t enforcer_names(struct enforcer *enforcer, const struct address *address,
                      struct hostname names[ENFORCER_NAMES_MAX]);

/*
 * The name that a connection to `address` and `port` stands for: the latest one with a tcp rule for
 * that port, else one with any rule for it, else any. False if the address has no name with a rule.
 */
bool enforcer_name_address(struct enforcer *enforcer, const struct endpoint *destination,
                           struct host *host);

/*
 * ADMISSION_DENIED if `destination` belongs to a name that inspection or a budget binds, which goes
 * in `host`; or, not `is_certain`, if such a name's lookup failed. ADMISSION_PENDING while `host`
 * is looked up; with no `waiter`, nothing is asked upstream.
 */
enum admission enforcer_find_restricted(struct enforcer *enforcer, const struct client *client,
                                        const struct endpoint *destination, struct waiter *waiter,
                                        struct host *host, bool *is_certain);

/* Counts a denial, and tells the user and the workload of it. `line`, unless NULL, gets the words.
 */
void enforcer_explain(struct enforcer *enforcer, const struct verdict *verdict,
                      struct buffer *line);

/* Tells of something that observe mode let through, if `passed` is such. */
void enforcer_explain_observed(struct enforcer *enforcer, const struct verdict *passed);

void enforcer_tell_workload(const struct enforcer *enforcer, struct cursor text);

/* Explains the denied names that were held as expansions until `now`, and proved not to be. */
void enforcer_explain_meant(struct enforcer *enforcer, uint64_t now);

/* Tells the user that an allowed host could not be reached, which looks much like a denial. */
void enforcer_explain_failure(struct enforcer *enforcer, const struct host *host, uint16_t port,
                              const char *error, struct buffer *line);

/*
 * Starts a denial's record, or returns NULL if it was folded into a count. `source` is as in a
 * struct rate_limit_key. The second call ends that record, and any other of the same denial.
 */
struct buffer *enforcer_begin_denial(struct enforcer *enforcer, const char *event,
                                     const struct client *client, const struct address *source,
                                     const struct verdict *verdict);
void enforcer_end_denial(struct enforcer *enforcer);

/* Members that several kinds of record share. */
void enforcer_add_client(const struct enforcer *enforcer, struct buffer *record,
                         const struct address *client);
void record_add_answers(struct buffer *record, const struct address *addresses, size_t count);
void record_add_verdict(struct buffer *record, const struct decision *decision);

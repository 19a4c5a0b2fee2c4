/*
 * What verdicts go by and leave behind: the policy, the state that the gate shares with its
 * supervisor, and the log. The verdicts themselves are in verdict.h.
 */
#pragma once

#include "audit/rate_limit.h"
#include "dns/resolver.h"
#include "enforce/address_book.h"
#include "enforce/approvals.h"
#include "enforce/attribution.h"
#include "enforce/budget.h"
#include "enforce/counters.h"
#include "enforce/denials.h"
#include "enforce/expansions.h"
#include "enforce/explain.h"
#include "enforce/lookups.h"
#include "enforce/uploads.h"
#include "policies/parent.h"

enum {
    ENFORCER_NAMES_MAX = ADDRESS_BOOK_WAYS + 64,
    ENFORCER_OWN_PORTS_MAX = 32,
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

/* The supervisor writes these, for the gate's metrics. */
struct reloads {
    struct digest policy_hash; /* may be read only while a GATE_CONFIGURE is unanswered */
    uint64_t failures;
    bool has_last_failed;
};

/* What must survive a reload and a restart of the gate. It holds no pointers. Zeroed is new. */
struct shared_state {
    struct chain chain;
    struct audit_quota quota;
    uint64_t seals; /* that came in time */
    struct totals totals;
    uint32_t lost_notices; /* of dropped packets: the kernel's count, when it was last read */
    struct counters counters;
    struct reloads reloads;
    struct denials denials;
    struct denials failures; /* of hosts that could not be reached, or await approval */
    struct denial_feed feed;
    struct closed_ports closed_ports;
    struct approvals approvals;
    size_t questions; /* that were ever put */
    char last_question[DENIAL_TEXT_MAX];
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

/* Whose budget is drawn on. A ceiling, unless it is NULL, keeps accounts of its own. */
uint64_t account_hash(const struct client *client, const struct ceiling *ceiling);

struct enforcer {
    const struct policy *policy;
    struct own_addresses own;
    uint16_t own_ports[ENFORCER_OWN_PORTS_MAX]; /* of our listeners, if they are where we dial */
    size_t own_port_count;
    struct parent parent;
    struct cursor bypass; /* the hosts that are not reached through it */
    struct resolver *resolver;
    struct shared_state *shared;
    struct audit_log log;
    uint64_t *budget; /* the one in rate_limit that pays for the denial being recorded, or NULL */
    struct attribution attribution;
    struct expansions expansions;
    struct lookups lookups;
    struct waiters held;       /* connections that await approval */
    const char *allow_command; /* see verdict_explain */
    int denials_fd;            /* each new denial is added to this file, unless it is -1 */
    bool names_clients;        /* records carry the client's address */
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

/* Ask mode. Puts a question, and has `waiter` wait for its answer; false if there are too many. */
bool enforcer_hold(struct enforcer *enforcer, const struct verdict *verdict,
                   struct client_socket client, struct waiter *waiter);

/* Wakes what is held, after an answer, a time-out or a reload. */
void enforcer_release(struct enforcer *enforcer);

/* An address to answer with, for a name that may not be resolved yet. */
struct address enforcer_stand_in(struct enforcer *enforcer, const struct hostname *name);

/* The bytes that `client` has sent under `budget`, or NULL if there is no room to count them. */
uint64_t *enforcer_uploaded(struct enforcer *enforcer, const struct client *client,
                            const struct ceiling *ceiling, const struct rule *budget);

/* The names of `address`, from the address book and then the hosts file; returns how many. */
size_t enforcer_names(struct enforcer *enforcer, const struct address *address,
                      struct hostname names[ENFORCER_NAMES_MAX]);

/*
 * The name that a connection to `address` and `port` stands for: the latest one with a tcp rule for
 * that port, else one with any rule for it, else any. False if the address has no name with a rule.
 */
bool enforcer_name_address(struct enforcer *enforcer, const struct endpoint *destination,
                           struct host *host);

/* For a client that is denied before it gets a verdict: blames a ceiling that would deny it too. */
void enforcer_blame_ceiling(const struct enforcer *enforcer, struct verdict *verdict);

/* Whether network.quiet has this denial only logged. */
bool enforcer_is_quiet(const struct enforcer *enforcer, const struct verdict *verdict);

/*
 * Counts a denial, or something that observe mode let through, and tells the user and the workload
 * of it. `line`, unless NULL, gets the words. For any other verdict it does nothing.
 */
void enforcer_explain(struct enforcer *enforcer, const struct verdict *verdict,
                      struct buffer *line);

/* For a client that is refused: the same, and its program is told. Record the denial next. */
void enforcer_explain_to(struct enforcer *enforcer, struct client_socket client,
                         const struct verdict *verdict, struct buffer *line);

void enforcer_tell_workload(const struct enforcer *enforcer, struct cursor text);

/* Tells the user and the workload, once, of something that does not count as a denial. */
void enforcer_note(struct enforcer *enforcer, struct cursor text);

/* Counts a denial that was made outside the gate, and tells of it. With no reason, it is a note. */
void enforcer_take_event(struct enforcer *enforcer, const struct denial_event *event);

/* Explains the denied names that were held as expansions until `now`, and proved not to be. */
void enforcer_explain_meant(struct enforcer *enforcer, uint64_t now);

/* Tells the user that an allowed host could not be reached, which looks much like a denial. */
void enforcer_explain_failure(struct enforcer *enforcer, const struct host *host, uint16_t port,
                              const char *error, struct buffer *line);

/*
 * Starts a denial's record, or returns NULL if it was only counted. `source` is as in a
 * struct rate_limit_key. End it with attribution_end.
 */
struct buffer *enforcer_begin_denial(struct enforcer *enforcer, const char *event,
                                     const struct client *client, const struct address *source,
                                     const struct verdict *verdict);

/* Members that several kinds of record share. */
void enforcer_add_client(const struct enforcer *enforcer, struct buffer *record,
                         const struct address *client);
void record_add_answers(struct buffer *record, const struct address *addresses, size_t count);
void enforcer_add_verdict(const struct enforcer *enforcer, struct buffer *record,
                          const struct verdict *verdict);

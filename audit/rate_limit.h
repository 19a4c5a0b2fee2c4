/*
 * Keeps what needs no rule from filling the disk: denials, and queries for localhost. Their records
 * have budgets in bytes, which refill by the hour. Past a budget or a rate, and while the log
 * cannot take them, they are counted instead. The counts become records in turn, from a budget of
 * their own, so a long flood has them written less and less often.
 *
 * It holds no pointers, so it outlives a process. Zeroed is empty and unspent.
 */
#pragma once

#include "audit/log.h"
#include "base/host.h"

enum {
    RATE_LIMIT_PER_SECOND = 1000, /* records a second, from the budget that all clients share */
    RATE_LIMIT_NAMED = 128,       /* this many distinct counts keep their host and port */
    RATE_LIMIT_CLIENTS = 128,     /* this many more keep their client */
    RATE_LIMIT_UNNAMED = 128, /* the rest keep only event and reason: there are fewer such pairs */
    /* So that no other can silence it, a client has a budget too. Addresses are easier to come by
     * than tokens, so they get fewer. */
    RATE_LIMIT_TOKEN_BUDGETS = 16384,
    RATE_LIMIT_ADDRESS_BUDGETS = 64,
};

struct rate_limit_key {
    const char *event;
    const char *reason;      /* NULL unless it is a denial */
    const struct host *host; /* or NULL */
    uint16_t port;
    bool is_quiet;                /* network.quiet lists the host */
    const char *client;           /* its token's name, or NULL */
    const struct address *source; /* where clients are told apart by address; else NULL */
};

struct rate_limit_count {
    uint64_t hash; /* of all but the count */
    uint64_t count;
    char event[16];
    char reason[32];
    char client[64];
    struct host host;
    bool has_host;
    bool is_quiet;
    uint16_t port;
};

/* A budget is the bytes that were spent, on a scale along which time moves at its hourly rate. */
struct rate_limit {
    uint64_t window_start;
    unsigned recorded;
    uint64_t shared_budget, localhost_budget, counts_budget;
    uint64_t address_budgets[RATE_LIMIT_ADDRESS_BUDGETS];
    uint64_t token_budgets[RATE_LIMIT_TOKEN_BUDGETS];
    uint64_t spawn_budget, spawn_bytes;
    uint64_t unwritten_spawns;
    bool has_counted_spawns;
    size_t used;
    struct rate_limit_count counts[RATE_LIMIT_NAMED + RATE_LIMIT_CLIENTS + RATE_LIMIT_UNNAMED];
};

/* NULL if it was counted. If not, the caller records it, and adds the size to this budget. */
uint64_t *rate_limit_admit(struct rate_limit *limiter, const struct audit_log *log,
                           const struct rate_limit_key *key, uint64_t now);

void rate_limit_add(struct rate_limit *limiter, const struct rate_limit_key *key, uint64_t amount);

/*
 * `spawn` records have a budget of their own, and a quarter of limits.log at most. Their count is
 * written when the first is left out, before the next that is recorded, and at the end: more often
 * would spend what they are to leave for traffic. rate_limit_count_spawns is true the first time.
 */
uint64_t rate_limit_spawn_room(struct rate_limit *limiter, const struct audit_log *log,
                               uint64_t now);
void rate_limit_write_spawn(struct rate_limit *limiter, struct audit_log *log,
                            struct cursor members);
bool rate_limit_count_spawns(struct rate_limit *limiter, uint64_t amount);

/* Turns counts into records, as far as their budget and the log allow. */
void rate_limit_emit(struct rate_limit *limiter, struct audit_log *log, uint64_t now);

/* At the end, turns them all into records: with no host or client, if there is no room for that. */
void rate_limit_finish(struct rate_limit *limiter, struct audit_log *log);

/*
 * Keeps a flood of denials from filling the disk. Past a rate, and while the log cannot be written,
 * denials are counted instead of recorded one by one, and the counts become records a second later.
 */
#pragma once

#include "audit/log.h"
#include "base/host.h"

enum {
    FOLD_RATE = 1000,
    FOLD_CLIENT_RATE = 16, /* more, for each client with a token, so that no other can silence it */
    FOLD_CLIENT_SETS = 1024,
    FOLD_NAMED = 128,   /* this many distinct denials keep their host and port, each second */
    FOLD_CLIENTS = 128, /* this many more keep their client */
    FOLD_UNNAMED = 128, /* the rest keep only event and reason: there are fewer such pairs */
};

struct fold_key {
    const char *event; /* string constants, compared by address */
    const char *reason;
    const struct host *host; /* or NULL */
    uint16_t port;
    const char *client; /* or NULL */
};

struct fold_count {
    const char *event;
    const char *reason;
    struct host host;
    bool has_host;
    uint16_t port;
    char client[64];
    uint64_t count;
};

/* Zeroed is empty. */
struct fold {
    uint64_t window_start;
    unsigned recorded;
    uint8_t recorded_for[FOLD_CLIENT_SETS];
    size_t used;
    struct fold_count counts[FOLD_NAMED + FOLD_CLIENTS + FOLD_UNNAMED];
};

/* True if the denial was counted. If not, the caller records it. */
bool fold_take(struct fold *fold, const struct audit_log *log, const struct fold_key *key,
               uint64_t now);

void fold_add(struct fold *fold, const struct fold_key *key, uint64_t amount);

/* Turns the counts into records, if the log works. */
void fold_emit(struct fold *fold, struct audit_log *log);

#include "audit/rate_limit.h"

#include <assert.h>
#include <stdio.h>

#include "base/hash.h"

enum {
    HOUR_MS = 60 * 60 * 1000,
    SPAWN_SHARE = 4, /* limits.log, over what they may take of it */
};

/* In bytes. */
static const struct terms {
    uint64_t at_once, hourly;
} shared_terms = {4 << 20, 1 << 20}, localhost_terms = {1 << 20, 256 << 10},
  counts_terms = {1 << 20, 256 << 10}, client_terms = {256 << 10, 64 << 10},
  spawn_terms = {256 << 20, 64 << 20};

static bool has_bytes_left(uint64_t *budget, const struct terms *terms, uint64_t now)
{
    uint64_t earned = now * terms->hourly / HOUR_MS;

    *budget = MAX(*budget, earned);
    return *budget - earned < terms->at_once;
}

static uint64_t hash_key(const struct rate_limit_key *key)
{
    uint64_t hash = hash_bytes(cursor_from_string(key->event), key->port);

    hash = hash_bytes(cursor_from_string(key->reason ?: ""), hash);
    if (key->client)
        hash = hash_bytes(cursor_from_string(key->client), hash);
    if (key->host)
        hash = hash_bytes(key->host->is_address ? address_bytes(&key->host->address)
                                                : hostname_view(&key->host->name),
                          ~hash);
    return hash;
}

static struct rate_limit_count *find_or_add(struct rate_limit *limiter,
                                            const struct rate_limit_key *key, size_t limit)
{
    uint64_t hash = hash_key(key);
    struct rate_limit_count *count;

    for (size_t i = 0; i < limiter->used; i++)
        if (limiter->counts[i].hash == hash)
            return &limiter->counts[i];
    if (limiter->used >= limit)
        return NULL;
    count = &limiter->counts[limiter->used];
    *count = (struct rate_limit_count){
        .hash = hash, .has_host = key->host != NULL, .is_quiet = key->is_quiet, .port = key->port};
    snprintf(count->event, sizeof(count->event), "%s", key->event);
    snprintf(count->reason, sizeof(count->reason), "%s", key->reason ?: "");
    snprintf(count->client, sizeof(count->client), "%s", key->client ?: "");
    if (key->host)
        count->host = *key->host;
    limiter->used++;
    return count;
}

void rate_limit_add(struct rate_limit *limiter, const struct rate_limit_key *key, uint64_t amount)
{
    struct rate_limit_key unnamed = {.event = key->event, .reason = key->reason};
    struct rate_limit_count *count = find_or_add(limiter, key, RATE_LIMIT_NAMED);

    unnamed.client = key->client;
    if (!count && key->client)
        count = find_or_add(limiter, &unnamed, RATE_LIMIT_NAMED + RATE_LIMIT_CLIENTS);
    unnamed.client = NULL;
    if (!count)
        count = find_or_add(limiter, &unnamed, ARRAY_SIZE(limiter->counts));
    assert(count);
    count->count += amount;
}

static uint64_t *find_budget(struct rate_limit *limiter, const struct rate_limit_key *key,
                             uint64_t now)
{
    uint64_t *own = NULL;

    if (!key->reason)
        return has_bytes_left(&limiter->localhost_budget, &localhost_terms, now)
                   ? &limiter->localhost_budget
                   : NULL;
    if (now - limiter->window_start >= 1000) {
        limiter->window_start = now;
        limiter->recorded = 0;
    }
    if (limiter->recorded < RATE_LIMIT_PER_SECOND &&
        has_bytes_left(&limiter->shared_budget, &shared_terms, now)) {
        limiter->recorded++;
        return &limiter->shared_budget;
    }
    if (key->client) {
        own = &limiter->token_budgets[hash_bytes(cursor_from_string(key->client), 0) %
                                      RATE_LIMIT_TOKEN_BUDGETS];
    } else if (key->source) {
        struct cursor bytes = address_bytes(key->source);

        /* By the last byte, in which neighbours differ. */
        own = &limiter->address_budgets[bytes.data[bytes.length - 1] % RATE_LIMIT_ADDRESS_BUDGETS];
    }
    return own && has_bytes_left(own, &client_terms, now) ? own : NULL;
}

static bool has_room(const struct audit_log *log)
{
    return audit_room(log, AUDIT_DENIALS) > 0;
}

uint64_t *rate_limit_admit(struct rate_limit *limiter, const struct audit_log *log,
                           const struct rate_limit_key *key, uint64_t now)
{
    uint64_t *budget = audit_works(log) && has_room(log) ? find_budget(limiter, key, now) : NULL;

    if (!budget)
        rate_limit_add(limiter, key, 1);
    return budget;
}

static size_t write_count(struct audit_log *log, const struct rate_limit_count *count)
{
    struct buffer *record = audit_begin(log, count->event);

    if (count->has_host)
        json_add_string(record, strcmp(count->event, "drop") == 0 ? "address" : "host",
                        host_format(&count->host, 0).text);
    if (count->port)
        json_add_number(record, "port", count->port);
    if (count->client[0])
        json_add_string(record, "client", count->client);
    if (count->reason[0]) {
        json_add_string(record, "verdict", "deny");
        json_add_string(record, "reason", count->reason);
    } else if (strcmp(count->event, "dns") == 0) {
        json_add_string(record, "verdict", "allow");
        json_add_string(record, "rule", "localhost");
    }
    if (count->is_quiet)
        json_add_bool(record, "quiet", true);
    json_add_number(record, "count", count->count);
    return audit_end(log);
}

uint64_t rate_limit_spawn_room(struct rate_limit *limiter, const struct audit_log *log,
                               uint64_t now)
{
    uint64_t share = log->quota && log->quota->limit ? log->quota->limit / SPAWN_SHARE : UINT64_MAX;

    if (!audit_works(log) || !has_bytes_left(&limiter->spawn_budget, &spawn_terms, now))
        return 0;
    return MIN(share - MIN(share, limiter->spawn_bytes), audit_room(log, AUDIT_TRAFFIC));
}

void rate_limit_write_spawn(struct rate_limit *limiter, struct audit_log *log,
                            struct cursor members)
{
    struct rate_limit_count count = {.count = limiter->unwritten_spawns, .event = "spawn"};
    size_t size = count.count > 0 ? write_count(log, &count) : 0;

    json_add_members(audit_begin(log, "spawn"), members);
    size += audit_end(log);
    limiter->unwritten_spawns = 0;
    limiter->spawn_budget += size;
    limiter->spawn_bytes += size;
}

bool rate_limit_count_spawns(struct rate_limit *limiter, uint64_t amount)
{
    if (limiter->has_counted_spawns) {
        limiter->unwritten_spawns += amount;
        return false;
    }
    rate_limit_add(limiter, &(struct rate_limit_key){.event = "spawn"}, amount);
    return limiter->has_counted_spawns = true;
}

static void write_while_room(struct rate_limit *limiter, struct audit_log *log)
{
    size_t done = 0;

    while (done < limiter->used && has_room(log))
        limiter->counts_budget += write_count(log, &limiter->counts[done++]);
    limiter->used -= done;
    memmove(limiter->counts, limiter->counts + done, limiter->used * sizeof(*limiter->counts));
}

void rate_limit_emit(struct rate_limit *limiter, struct audit_log *log, uint64_t now)
{
    if (audit_works(log) && has_bytes_left(&limiter->counts_budget, &counts_terms, now))
        write_while_room(limiter, log);
}

void rate_limit_finish(struct rate_limit *limiter, struct audit_log *log)
{
    size_t left;

    if (limiter->unwritten_spawns > 0)
        rate_limit_add(limiter, &(struct rate_limit_key){.event = "spawn"},
                       limiter->unwritten_spawns);
    limiter->unwritten_spawns = 0;
    write_while_room(limiter, log);
    left = limiter->used;
    limiter->used = 0;
    for (size_t i = 0; i < left; i++) {
        struct rate_limit_count count = limiter->counts[i]; /* its place may be taken now */

        rate_limit_add(limiter,
                       &(struct rate_limit_key){.event = count.event, .reason = count.reason},
                       count.count);
    }
    for (size_t i = 0; i < limiter->used; i++)
        write_count(log, &limiter->counts[i]);
    limiter->used = 0;
}

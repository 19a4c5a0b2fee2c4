#include "audit/rate_limit.h"

#include <assert.h>
#include <stdio.h>

#include "base/hash.h"

enum {
    HOUR_MS = 60 * 60 * 1000
};

/* In bytes. */
static const struct terms {
    uint64_t at_once, hourly;
} shared_terms = {4 << 20, 1 << 20}, localhost_terms = {1 << 20, 256 << 10},
  counts_terms = {1 << 20, 256 << 10}, client_terms = {256 << 10, 64 << 10};

static bool has_bytes_left(uint64_t *budget, const struct terms *terms, uint64_t now)
{
    uint64_t earned = now * terms->hourly / HOUR_MS;

    *budget = MAX(*budget, earned);
    return *budget - earned < terms->at_once;
}

static uint64_t hash_key(const struct fold_key *key)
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

static struct fold_count *find_or_add(struct fold *fold, const struct fold_key *key, size_t limit)
{
    uint64_t hash = hash_key(key);
    struct fold_count *count;

    for (size_t i = 0; i < fold->used; i++)
        if (fold->counts[i].hash == hash)
            return &fold->counts[i];
    if (fold->used >= limit)
        return NULL;
    count = &fold->counts[fold->used];
    *count = (struct fold_count){.hash = hash, .has_host = key->host != NULL, .port = key->port};
    snprintf(count->event, sizeof(count->event), "%s", key->event);
    snprintf(count->reason, sizeof(count->reason), "%s", key->reason ?: "");
    snprintf(count->client, sizeof(count->client), "%s", key->client ?: "");
    if (key->host)
        count->host = *key->host;
    fold->used++;
    return count;
}

void fold_add(struct fold *fold, const struct fold_key *key, uint64_t amount)
{
    struct fold_key unnamed = {.event = key->event, .reason = key->reason};
    struct fold_count *count = find_or_add(fold, key, FOLD_NAMED);

    unnamed.client = key->client;
    if (!count && key->client)
        count = find_or_add(fold, &unnamed, FOLD_NAMED + FOLD_CLIENTS);
    unnamed.client = NULL;
    if (!count)
        count = find_or_add(fold, &unnamed, ARRAY_SIZE(fold->counts));
    assert(count);
    count->count += amount;
}

static uint64_t *find_budget(struct fold *fold, const struct fold_key *key, uint64_t now)
{
    uint64_t *own = NULL;

    if (!key->reason)
        return has_bytes_left(&fold->localhost_budget, &localhost_terms, now)
                   ? &fold->localhost_budget
                   : NULL;
    if (now - fold->window_start >= 1000) {
        fold->window_start = now;
        fold->recorded = 0;
    }
    if (fold->recorded < FOLD_RATE && has_bytes_left(&fold->shared_budget, &shared_terms, now)) {
        fold->recorded++;
        return &fold->shared_budget;
    }
    if (key->client) {
        own = &fold->token_budgets[hash_bytes(cursor_from_string(key->client), 0) %
                                   FOLD_TOKEN_BUDGETS];
    } else if (key->source) {
        struct cursor bytes = address_bytes(key->source);

        /* By the last byte, in which neighbours differ. */
        own = &fold->address_budgets[bytes.data[bytes.length - 1] % FOLD_ADDRESS_BUDGETS];
    }
    return own && has_bytes_left(own, &client_terms, now) ? own : NULL;
}

static bool has_room(const struct audit_log *log)
{
    return audit_room(log, AUDIT_DENIALS) > 0;
}

uint64_t *fold_admit(struct fold *fold, const struct audit_log *log, const struct fold_key *key,
                     uint64_t now)
{
    uint64_t *budget = audit_works(log) && has_room(log) ? find_budget(fold, key, now) : NULL;

    if (!budget)
        fold_add(fold, key, 1);
    return budget;
}

static size_t write_count(struct audit_log *log, const struct fold_count *count)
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
    json_add_number(record, "count", count->count);
    return audit_end(log);
}

static void write_while_room(struct fold *fold, struct audit_log *log)
{
    size_t done = 0;

    while (done < fold->used && has_room(log))
        fold->counts_budget += write_count(log, &fold->counts[done++]);
    fold->used -= done;
    memmove(fold->counts, fold->counts + done, fold->used * sizeof(*fold->counts));
}

void fold_emit(struct fold *fold, struct audit_log *log, uint64_t now)
{
    if (audit_works(log) && has_bytes_left(&fold->counts_budget, &counts_terms, now))
        write_while_room(fold, log);
}

void fold_finish(struct fold *fold, struct audit_log *log)
{
    size_t left;

    write_while_room(fold, log);
    left = fold->used;
    fold->used = 0;
    for (size_t i = 0; i < left; i++) {
        struct fold_count count = fold->counts[i]; /* its place may be taken now */

        fold_add(fold, &(struct fold_key){.event = count.event, .reason = count.reason},
                 count.count);
    }
    for (size_t i = 0; i < fold->used; i++)
        write_count(log, &fold->counts[i]);
    fold->used = 0;
}

#include "audit/fold.h"

#include <assert.h>
#include <stdio.h>

#include "base/hash.h"

static bool matches(const struct fold_count *count, const struct fold_key *key)
{
    return count->event == key->event && count->reason == key->reason && count->port == key->port &&
           strcmp(count->client, key->client ?: "") == 0 &&
           count->has_host == (key->host != NULL) &&
           (!key->host || host_equal(&count->host, key->host));
}

static struct fold_count *find_or_add(struct fold *fold, const struct fold_key *key, size_t limit)
{
    struct fold_count *count;

    for (size_t i = 0; i < fold->used; i++)
        if (matches(&fold->counts[i], key))
            return &fold->counts[i];
    if (fold->used >= limit)
        return NULL;
    count = &fold->counts[fold->used++];
    *count = (struct fold_count){.event = key->event, .reason = key->reason, .port = key->port};
    snprintf(count->client, sizeof(count->client), "%s", key->client ?: "");
    if (key->host) {
        count->host = *key->host;
        count->has_host = true;
    }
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

static bool has_allowance(struct fold *fold, const char *client)
{
    uint8_t *recorded;

    if (fold->recorded < FOLD_RATE) {
        fold->recorded++;
        return true;
    }
    if (!client)
        return false;
    recorded = &fold->recorded_for[hash_bytes(cursor_from_string(client), 0) % FOLD_CLIENT_SETS];
    if (*recorded == FOLD_CLIENT_RATE)
        return false;
    ++*recorded;
    return true;
}

bool fold_take(struct fold *fold, const struct audit_log *log, const struct fold_key *key,
               uint64_t now)
{
    if (now - fold->window_start >= 1000) {
        fold->window_start = now;
        fold->recorded = 0;
        memset(fold->recorded_for, 0, sizeof(fold->recorded_for));
    }
    if (audit_works(log) && has_allowance(fold, key->client))
        return false;
    fold_add(fold, key, 1);
    return true;
}

void fold_emit(struct fold *fold, struct audit_log *log)
{
    if (!audit_works(log))
        return;
    for (size_t i = 0; i < fold->used; i++) {
        const struct fold_count *count = &fold->counts[i];
        struct buffer *record = audit_begin(log, count->event);

        if (count->has_host)
            json_add_string(record, strcmp(count->event, "drop") == 0 ? "address" : "host",
                            host_format(&count->host, 0).text);
        if (count->port)
            json_add_number(record, "port", count->port);
        if (count->client[0])
            json_add_string(record, "client", count->client);
        json_add_string(record, "verdict", "deny");
        json_add_string(record, "reason", count->reason);
        json_add_number(record, "count", count->count);
        audit_end(log);
    }
    fold->used = 0;
}

#include "base/table.h"

#include <stdlib.h>

enum {
    FIRST_BUCKET_COUNT = 16
};

static struct table_entry **bucket(const struct table *table, uint64_t hash)
{
    return &table->buckets[hash & (table->bucket_count - 1)];
}

static void link_entry(struct table *table, struct table_entry *entry)
{
    entry->next = *bucket(table, entry->hash);
    *bucket(table, entry->hash) = entry;
    table->count++;
}

void table_reserve(struct table *table, size_t count)
{
    struct table grown = {.bucket_count = FIRST_BUCKET_COUNT};

    if (count <= table->bucket_count / 2)
        return;
    while (grown.bucket_count / 2 < count)
        grown.bucket_count *= 2;
    grown.buckets = calloc(grown.bucket_count, sizeof(void *));
    if (!grown.buckets)
        return;
    for (size_t i = 0; table->buckets && i < table->bucket_count; i++) {
        for (struct table_entry *entry = table->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            link_entry(&grown, entry);
        }
    }
    free(table->buckets);
    *table = grown;
}

bool table_insert(struct table *table, struct table_entry *entry, uint64_t hash)
{
    table_reserve(table, table->count + 1);
    if (!table->buckets)
        return false;
    entry->hash = hash;
    link_entry(table, entry);
    return true;
}

void table_remove(struct table *table, struct table_entry *entry)
{
    struct table_entry **link = bucket(table, entry->hash);

    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    table->count--;
}

static struct table_entry *find(struct table_entry *entry, uint64_t hash)
{
    while (entry && entry->hash != hash)
        entry = entry->next;
    return entry;
}

struct table_entry *table_first(const struct table *table, uint64_t hash)
{
    return table->buckets ? find(*bucket(table, hash), hash) : NULL;
}

struct table_entry *table_next(const struct table_entry *entry)
{
    return find(entry->next, entry->hash);
}

void table_free(struct table *table, void (*release)(struct table_entry *))
{
    for (size_t i = 0; release && i < table->bucket_count; i++) {
        for (struct table_entry *entry = table->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            release(entry);
        }
    }
    free(table->buckets);
    *table = (struct table){0};
}

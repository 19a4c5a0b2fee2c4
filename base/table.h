/*
 * A hash table whose entries are embedded in the caller's structs. It stores hashes, not keys:
 *
 *     for (entry = table_first(table, hash); entry; entry = table_next(entry))
 *         if (CONTAINER_OF(entry, ...) has the key) ...
 *
 * A zeroed table is empty.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct table_entry {
    struct table_entry *next;
    uint64_t hash;
};

struct table {
    struct table_entry **buckets;
    size_t bucket_count; /* a power of two */
    size_t count;
};

/* Grows now, if there is the memory, so that no insertion up to `count` entries has to. */
void table_reserve(struct table *table, size_t count);

/* False only if there is no memory for the first entry; a table that cannot grow gets slower. */
bool table_insert(struct table *table, struct table_entry *entry, uint64_t hash);
void table_remove(struct table *table, struct table_entry *entry);

/* The entries with one hash, in no particular order. */
struct table_entry *table_first(const struct table *table, uint64_t hash);
struct table_entry *table_next(const struct table_entry *entry);

/* Empties the table, and passes each entry to `release` unless that is NULL. */
void table_free(struct table *table, void (*release)(struct table_entry *));

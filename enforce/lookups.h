/* A resolver makes one lookup with several queries: for A, AAAA and perhaps HTTPS. */
#pragma once

#include "base/hostname.h"
#include "policies/decide.h"

enum {
    LOOKUP_SLOTS = 256,
    LOOKUP_TYPES = 3,
    LOOKUP_WINDOW_MS = 2000
};

/* The latest names that were denied. Zeroed is empty. */
struct lookups {
    struct recent_lookup {
        uint64_t name; /* a hash */
        uint64_t asked_at;
        uint64_t queries[LOOKUP_TYPES];
    } slots[LOOKUP_SLOTS];
};

/*
 * Notes a query, and says whether it belongs to a lookup that one of another type began, and that
 * was denied for the same reason, or likewise only observed.
 */
bool lookups_join(struct lookups *lookups, const struct hostname *name, uint16_t type,
                  enum reason reason, uint64_t now);

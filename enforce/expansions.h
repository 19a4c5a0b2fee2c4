/*
 * Tells a name that a client's resolver made up, by adding a search domain, from one that was
 * meant. The two look alike, but a resolver also asks for the name without the domain, just before
 * or just after. So a denied name that might be an expansion is held for a moment, to see if its
 * stem comes.
 */
#pragma once

#include "base/hostname.h"

enum {
    EXPANSIONS_MAX = 64,
    EXPANSION_HOLD_MS = 250
};

struct expansion {
    struct hostname name; /* empty for a free slot */
    uint64_t stem;        /* a hash */
    uint64_t held_at;
};

/* Zeroed is empty. */
struct expansions {
    struct expansion held[EXPANSIONS_MAX];
    uint64_t asked[EXPANSIONS_MAX]; /* hashes of the latest denied names */
    size_t next_asked;
};

/* A query for `name` was denied. Whatever is held as an expansion of it, is one. */
void expansions_note(struct expansions *expansions, const struct hostname *name);

/* Holds `name`, unless `stem` was just asked for, or there is no room. */
void expansions_hold(struct expansions *expansions, const struct hostname *name,
                     const struct hostname *stem, uint64_t now);

/* Takes out a name that was meant, having been held since before `now` less the hold. */
bool expansions_take_meant(struct expansions *expansions, uint64_t now, struct hostname *name);

/* Sets of byte strings, kept in a table. A zeroed table is an empty set. */
#pragma once

#include "base/cursor.h"
#include "base/macros.h"
#include "base/table.h"

#define AUTO_SET CLEANUP(set_free)

/* Adds a copy of `bytes`, and says whether they were new. False if there is no memory. */
bool set_add(struct table *set, struct cursor bytes, bool *is_new);

void set_free(struct table *set);

/* Sorts an array and drops its repeats, through `release` if that is given. Returns the new count.
 */
size_t sort_unique(void *items, size_t count, size_t size,
                   int (*compare)(const void *, const void *), void (*release)(void *));

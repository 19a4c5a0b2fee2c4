/*
 * Keyring items (see proxy/auth/keyring.h) in memory that no child inherits and no core file holds.
 * Values come straight from a descriptor or the environment, and leave no copy on the way.
 */
#pragma once

#include "proxy/auth/keyring.h"

enum {
    SHELF_SIZE = 1 << 20
};

struct shelf {
    uint8_t *bytes;
    size_t length;
};

/* Makes `count` shelves in one mapping, which the first one's `bytes` must go on pointing to. */
bool shelves_map(struct shelf *shelves, size_t count, struct error *error);
void shelves_unmap(struct shelf *shelves, size_t count);

/* Whether children inherit them after all. */
bool shelves_bequeath(struct shelf *shelves, size_t count, bool inherits);

static inline struct cursor shelf_view(const struct shelf *shelf)
{
    return cursor_make(shelf->bytes, shelf->length);
}

/* These set errno on failure; EFBIG means that the shelf is full. */
bool shelf_add(struct shelf *shelf, enum key_kind kind, const char *name, struct cursor value);

/* All that is left to read in `fd`, less a last line's ending if `trims`. */
bool shelf_read(struct shelf *shelf, enum key_kind kind, const char *name, int fd, bool trims);

void shelf_clear(struct shelf *shelf);

/* What comes before a value of `length` bytes. */
void shelf_format_head(struct buffer *head, enum key_kind kind, const char *name, size_t length);

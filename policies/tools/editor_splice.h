/*
 * Adds and removes the items of a list in YAML or JSON text, in the manner of what stands around
 * them. The result is a proposal: the caller parses it to see that it says what was meant.
 */
#pragma once

#include "base/list.h"
#include "policies/load/node.h"

/* Copies `text` to `out`, from start to end, with changes on the way. */
struct splice {
    struct cursor text;
    const char *newline;
    struct buffer *out;
    size_t copied;
};

/* Whether an item is a rule's map, in JSON and with "host" first. It is written as it is. */
bool splice_is_map(const char *item);

/* `keys` lead from `root` to the list and end with a NULL. Any that are missing are made. */
void splice_add(struct splice *splice, const struct node *root, const char *const *keys,
                const struct strings *items);

/* An item on lines of its own takes the comments on those lines with it. */
void splice_remove(struct splice *splice, const struct node *list, size_t index);

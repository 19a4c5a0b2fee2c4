/* Where each value of a YAML document lies in its text, for changing the text around it. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "policies/load/node.h"

struct outline {
    enum node_kind kind;
    size_t start, end; /* in bytes; a block list or map ends where its last value does */
    size_t column;     /* of `start`, from 0 */
    bool is_flow;      /* in brackets or braces */
    char quote;        /* around a scalar, or 0 */
    char *text;
    struct outline *children; /* for a map, keys and values in turn */
    size_t count;
};

/* `text` is UTF-8 with any line ends. The caller frees the zeroed `root` whatever the result. */
bool outline_parse(struct cursor text, struct outline *root, struct error *error);
void outline_free(struct outline *outline);

/* The value of a key in any case, which the key itself comes just before; or NULL. */
const struct outline *outline_member(const struct outline *map, const char *key);

/*
 * Writes what the document says, less `count` of `list`'s items from `first`. Layout is left out,
 * and so is a key with nothing under it.
 */
void outline_write_meaning(const struct outline *outline, const struct outline *list, size_t first,
                           size_t count, struct buffer *out);

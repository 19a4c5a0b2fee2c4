/*
 * Overwrites values with "*" in a stream of bytes, and keeps its length. The end of what has come
 * may begin a value, so it is held until more is known.
 */
#pragma once

#include "base/buffer.h"

enum {
    REDACTOR_VALUE_MIN = 8 /* a shorter value turns up in ordinary content by chance */
};

/* Zeroed masks nothing. */
struct redactor {
    struct buffer values; /* each with a NUL after it */
    size_t longest;
    bool has_punctuation;  /* some value has a byte that tokens do not */
    struct buffer pending; /* as it came */
    size_t covered;        /* how much of its front belongs to a value that began before it */
};

enum redactor_hold {
    /* Any last word. Whoever chooses the text learns nothing of a value's bytes from this. */
    HOLD_WORD,
    HOLD_PREFIX, /* only what is the start of a value */
    HOLD_NOTHING,
};

/* `value` is printable ASCII. Add them all before the first byte is fed. */
void redactor_add(struct redactor *redactor, struct cursor value);
void redactor_free(struct redactor *redactor);

static inline bool redactor_is_active(const struct redactor *redactor)
{
    return redactor->longest > 0;
}

static inline void redactor_feed(struct redactor *redactor, struct cursor bytes)
{
    buffer_append_cursor(&redactor->pending, bytes);
}

/* How many of the pending bytes may be released. */
size_t redactor_ready(const struct redactor *redactor, enum redactor_hold hold);

/* Moves that many to `out`, and says if a value began in them. With no memory, `out` fails. */
bool redactor_release(struct redactor *redactor, size_t count, struct buffer *out);

/* Appends text that stands by itself, such as a head. Nothing may be pending. */
void redactor_append(struct redactor *redactor, struct cursor text, struct buffer *out);

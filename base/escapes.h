/* Follows what is written to a terminal, to know where something else may be put in between. */
#pragma once

#include "base/cursor.h"

/* Zeroed is at the start. */
struct escapes {
    enum {
        ESCAPES_NONE,
        ESCAPES_ESC,
        ESCAPES_INTERMEDIATE,
        ESCAPES_CSI,
        ESCAPES_OSC,
        ESCAPES_STRING,
        ESCAPES_STRING_ESC,
    } state;
    unsigned continuations; /* that a character of UTF-8 still lacks */
};

void escapes_feed(struct escapes *escapes, uint8_t byte);

/* Whether the bytes so far end in no escape sequence, control string or character. */
static inline bool escapes_at_rest(const struct escapes *escapes)
{
    return escapes->state == ESCAPES_NONE && escapes->continuations == 0;
}

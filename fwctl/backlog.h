/* Lines that wait for room in a descriptor, for an event loop that a full pipe must not hold up. */
#pragma once

#include "base/buffer.h"

struct backlog {
    int fd; /* for -1, the lines are only kept */
    struct buffer lines;
    int error; /* of a write that failed though the reader had not left; or 0 */
};

/* Adds a line, and writes what there is room for. False if the backlog is too full to take it. */
bool backlog_add(struct backlog *backlog, struct cursor line);

/* Waits for the reader until `deadline`, which is by clock_now; for 0, not at all. */
void backlog_write(struct backlog *backlog, uint64_t deadline);

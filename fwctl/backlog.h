/* Lines that wait for room in a descriptor, for an event loop that a full pipe must not hold up. */
#pragma once

#include "base/buffer.h"

/* Adds a line, and writes what there is room for. False if the backlog is too full to take it. */
bool backlog_add(struct buffer *backlog, int fd, struct cursor line);

/* Waits for the reader until `deadline`, which is by clock_now; for 0, not at all. */
void backlog_write(struct buffer *backlog, int fd, uint64_t deadline);

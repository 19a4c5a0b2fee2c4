/*
 * Pipes for splice(2). A user has only so many pipe pages, and shares them with the workload, so
 * the pool is small, a pipe is held only while it has data in it, and a caller that gets none
 * copies.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    PIPES_MAX = 8,
    PIPE_SIZE = 1 << 20
};

struct pipe {
    int ends[2];
    size_t length; /* of what is in it */
    bool is_open;
    bool is_lent;
    bool was_used; /* since the last trim */
};

/* Zeroed is empty. */
struct pipes {
    struct pipe items[PIPES_MAX];
    bool is_refused; /* the kernel gave no large pipe; do not ask again until the next trim */
};

struct pipe *pipes_borrow(struct pipes *pipes);

/* A pipe that still holds data is closed. */
void pipe_give_back(struct pipe *pipe);

/* Closes the pipes that nobody has borrowed since the last call. */
void pipes_trim(struct pipes *pipes);

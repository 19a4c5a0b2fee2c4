#include "proxy/io/pipes.h"

#include <fcntl.h>
#include <unistd.h>

static void pipe_close(struct pipe *pipe)
{
    close(pipe->ends[0]);
    close(pipe->ends[1]);
    *pipe = (struct pipe){0};
}

/* Past the user's limit, a new pipe has two pages and cannot grow. Copying is faster than that. */
static bool pipe_open(struct pipe *pipe)
{
    if (pipe2(pipe->ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return false;
    pipe->is_open = true;
    if (fcntl(pipe->ends[1], F_SETPIPE_SZ, PIPE_SIZE) < PIPE_SIZE)
        pipe_close(pipe);
    return pipe->is_open;
}

struct pipe *pipes_borrow(struct pipes *pipes)
{
    for (struct pipe *pipe = pipes->items; pipe < pipes->items + PIPES_MAX; pipe++) {
        if (pipe->is_lent || (!pipe->is_open && pipes->is_refused))
            continue;
        if (pipe->is_open || pipe_open(pipe)) {
            pipe->is_lent = pipe->was_used = true;
            return pipe;
        }
        pipes->is_refused = true;
    }
    return NULL;
}

void pipe_give_back(struct pipe *pipe)
{
    pipe->is_lent = false;
    if (pipe->length > 0)
        pipe_close(pipe);
}

void pipes_trim(struct pipes *pipes)
{
    for (struct pipe *pipe = pipes->items; pipe < pipes->items + PIPES_MAX; pipe++) {
        if (pipe->is_open && !pipe->is_lent && !pipe->was_used)
            pipe_close(pipe);
        pipe->was_used = false;
    }
    pipes->is_refused = false;
}

#include "fwctl/backlog.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    POLL_MS = 250
};

static bool await_room(int fd, uint64_t deadline)
{
    for (;;) {
        bool may_wait = clock_now() < deadline;

        if (poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, may_wait ? POLL_MS : 0) > 0)
            return true;
        if (!may_wait)
            return false;
    }
}

/* The descriptor is shared, so it stays blocking. But a pipe with any room takes PIPE_BUF bytes. */
void backlog_write(struct backlog *backlog, uint64_t deadline)
{
    while (backlog->fd >= 0 && buffer_length(&backlog->lines) > 0 &&
           await_room(backlog->fd, deadline)) {
        struct cursor rest = buffer_view(&backlog->lines), line = rest;
        ssize_t count;

        line.length -= cursor_take_until(&rest, '\n', &(struct cursor){0}) ? rest.length : 0;
        count = write(backlog->fd, line.data, MIN(line.length, PIPE_BUF));
        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (count < 0 && errno != EPIPE && errno != ECONNRESET)
            backlog->error = errno;
        buffer_consume(&backlog->lines, count > 0 ? (size_t)count : line.length);
    }
}

bool backlog_add(struct backlog *backlog, struct cursor line)
{
    bool is_kept;

    buffer_append_cursor(&backlog->lines, line);
    is_kept = !backlog->lines.failed;
    buffer_truncate(&backlog->lines, buffer_length(&backlog->lines));
    backlog_write(backlog, 0);
    return is_kept;
}

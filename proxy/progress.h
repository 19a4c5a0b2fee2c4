/* How far one direction of an HTTP exchange got in a step. */
#pragma once

#include "proxy/io/stream.h"
#include "proxy/wire/http_body.h"

enum progress {
    PROGRESS_MOVED,
    PROGRESS_BLOCKED,
    PROGRESS_DONE,
    PROGRESS_CUT, /* the sender left or failed first */
    PROGRESS_INVALID,
    PROGRESS_WITHHELD, /* the response is not for the client: the parent proxy's, or not maskable */
    PROGRESS_RENEWED,  /* the response refuses a secret that has changed since */
};

static inline enum progress from_io(enum io result)
{
    if (result == IO_MOVED)
        return PROGRESS_MOVED;
    return result == IO_BLOCKED ? PROGRESS_BLOCKED : PROGRESS_CUT;
}

/* Content that needs no reading, framing or copying goes straight across. */
static inline enum progress progress_pass_directly(struct stream *from, struct stream *to,
                                                   struct pipes *pipes, struct http_body *body)
{
    uint64_t unlimited = UINT64_MAX;
    enum io result =
        stream_pass(from, to, pipes, body->state == BODY_COUNTED ? &body->remaining : &unlimited);

    if (body->state == BODY_COUNTED ? body->remaining == 0 : result == IO_ENDED) {
        http_body_end_count(body);
        return PROGRESS_MOVED;
    }
    return from_io(result);
}

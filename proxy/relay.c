/* Passes bytes both ways, unread, until both directions have ended. */
#include "proxy/admission.h"

enum {
    BACKLOG_POLL_MS = 100
};

enum step relay_step(struct session *session)
{
    struct stream *client = &session->client, *origin = session->origin;
    enum io outward = stream_pump(client, origin, &session->proxy->pipes, SESSION_TURN);
    enum io inward = stream_pump(origin, client, &session->proxy->pipes, SESSION_TURN);
    bool is_over;
    const struct stream *survivor = NULL;

    if (outward == IO_FAILED || inward == IO_FAILED)
        return session_abort(session,
                             strerror(inward == IO_FAILED ? origin->error : client->error));
    is_over = stream_pass_ends(client, outward, origin, inward);
    /* A peer that has closed altogether hears no more, but the other gets all that it sent. */
    if (outward == IO_ENDED && client->is_broken)
        survivor = origin;
    else if (inward == IO_ENDED && origin->is_broken)
        survivor = client;
    if (is_over || (survivor && stream_backlog(survivor) == 0)) {
        upstream_close(session, NULL);
        return STEP_END;
    }
    /* A write that fails makes its stream readable, and the first pump may have missed that. */
    if (outward == IO_MOVED || inward == IO_MOVED ||
        (client->is_broken && client->is_readable && !client->has_ended && stream_flush(origin)))
        return STEP_YIELD;
    if (survivor)
        session_set_timer(session, BACKLOG_POLL_MS);
    return STEP_WAIT;
}

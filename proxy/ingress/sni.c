/* Waits for a whole ClientHello, and holds the connection to the name in it. */
#include <stdio.h>

#include "proxy/session.h"

static enum step deny(struct session *session, enum reason reason, const char *why)
{
    struct verdict verdict = {
        .decision = {.reason = reason, .protocol = PROTOCOL_TLS},
        .host = &session->host,
        .port = session->port,
        .why = why,
    };

    return session_deny(session, &verdict);
}

/* An address rule is the one way to allow it, so the denial is about the address. */
static enum step deny_nameless(struct session *session)
{
    struct verdict verdict = {
        .decision.reason = REASON_NO_NAME,
        .host = &session->host,
        .port = session->port,
        .why = "its TLS hello names no host",
        .remedy = session->in_tunnel ? "" : NULL,
    };

    if (!session->in_tunnel)
        session->host = host_from_address(&session->destination.address);
    return session_deny(session, &verdict);
}

static enum step take_name(struct session *session, const struct hostname *name)
{
    struct host named = host_from_name(name);
    char why[sizeof(name->text) + 64];

    if (session->in_tunnel && !host_equal(&named, &session->host)) {
        snprintf(why, sizeof(why), "the TLS hello in its tunnel names %s", name->text);
        return deny(session, REASON_NAME_MISMATCH, why);
    }
    session->host = named;
    return session_enter(session, SESSION_ADMIT);
}

enum step tls_read_hello(struct session *session)
{
    for (;;) {
        struct cursor input = buffer_view(&session->client.in);
        struct hostname name;
        enum io result;
        uint8_t first;

        switch (hello_read(&session->hello, input, &name)) {
        case HELLO_NAMED:
            return take_name(session, &name);
        case HELLO_NAMELESS:
            return deny_nameless(session);
        case HELLO_INVALID:
            if (cursor_take_u8(&input, &first) && first != TLS_RECORD_HANDSHAKE)
                return deny(session, REASON_PROTOCOL, NULL);
            return deny(
                session, REASON_MALFORMED,
                "its TLS hello is malformed, too large, or names something that is not a host");
        case HELLO_MORE:
            break;
        }
        result = stream_fill(&session->client);
        if (result == IO_BLOCKED && !session->has_expired)
            return STEP_WAIT;
        if (result != IO_MOVED)
            return cursor_at_end(&input)
                       ? session_deny_silence(session)
                       : deny(session, REASON_MALFORMED, "its TLS hello was never finished");
    }
}

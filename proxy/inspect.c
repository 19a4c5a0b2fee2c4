/*
 * The two handshakes of an inspected connection. The client's comes first, and the origin is
 * dialled only for a request that has passed, so a denial can be put in words and sends nothing
 * out.
 */
#include "proxy/exchange.h"
#include "proxy/h2/client.h"
#include "proxy/h2/origin.h"
#include "proxy/tls/layer.h"

static enum step deny(struct session *session, const char *why, const char *remedy)
{
    struct verdict verdict = {
        .decision = {.reason = REASON_PROTOCOL, .protocol = PROTOCOL_TLS},
        .host = &session->host,
        .port = session->port,
        .why = why,
        .remedy = remedy,
    };

    return session_deny(session, &verdict);
}

enum step inspect_begin(struct session *session)
{
    struct error error;
    SSL *ssl;

    if (!stream_flush(&session->client))
        return STEP_WAIT;
    ssl = tls_keys_impersonate(&session->proxy->keys, &session->host.name, &error);
    if (!ssl)
        return deny(session, error.message, "start the sandbox again");
    if (!tls_layer_push(&session->client, ssl, &error))
        return session_abort(session, error.message);
    session->in_tunnel = true;
    return session_enter_timed(session, SESSION_DECRYPT);
}

enum step inspect_greet_client(struct session *session)
{
    struct error error;
    enum io result = tls_layer_handshake(&session->client, session->has_expired, &error);

    if (result == IO_BLOCKED)
        return STEP_WAIT;
    if (result == IO_FAILED) {
        error_wrap(&error, "it is inspected, and with the client");
        return deny(session, error.message, "have the client trust fwctl's authority");
    }
    session->is_inspected = true;
    if (tls_layer_chose_h2(&session->client))
        return h2_client_begin(session);
    session->state = SESSION_REQUEST;
    return STEP_AGAIN;
}

enum step inspect_secure_origin(struct session *session)
{
    struct error error;
    SSL *ssl = tls_keys_connect(&session->proxy->keys, &session->host,
                                h2_origin_can_carry(&session->exchange->request), &error);

    if (!ssl || !tls_layer_push(session->origin, ssl, &error))
        return session_fail(session, error.message);
    return session_enter_timed(session, SESSION_ENCRYPT);
}

enum step inspect_greet_origin(struct session *session)
{
    struct error error;
    enum io result = tls_layer_handshake(session->origin, session->has_expired, &error);

    if (result == IO_BLOCKED)
        return STEP_WAIT;
    if (result == IO_FAILED)
        return session_fail(session, error.message);
    session->origin_speaks_h2 = tls_layer_chose_h2(session->origin);
    if (session->origin_speaks_h2 && !h2_origin_push(session->origin, session->proxy->base))
        return session_fail(session, "out of memory");
    return session_enter(session, SESSION_EXCHANGE);
}

/* A client of the explicit proxy: its first byte tells SOCKS5 from HTTP, within TLS if that is on.
 */
#include "proxy/session.h"
#include "proxy/tls/layer.h"
#include "proxy/wire/socks.h"

static enum step deny(struct session *session, const char *why)
{
    return session_deny(
        session, &(struct verdict){.decision.reason = REASON_PROTOCOL, .why = why, .remedy = ""});
}

static enum step begin_tls(struct session *session, uint8_t first)
{
    struct error error;
    SSL *ssl;

    if (first != TLS_RECORD_HANDSHAKE)
        return deny(session, "this proxy is behind TLS, so its URL starts with https://");
    ssl = tls_keys_listen(&session->proxy->keys, &error);
    if (!ssl || !tls_layer_push(&session->client, ssl, &error))
        return deny(session, error.message);
    session->state = SESSION_UNWRAP;
    return STEP_AGAIN;
}

/* A client that leaves without a word is a health check, and no news. */
enum step explicit_greet(struct session *session)
{
    struct cursor input = buffer_view(&session->client.in);
    uint8_t first;

    if (!cursor_take_u8(&input, &first)) {
        enum io result = stream_fill(&session->client);

        if (result == IO_BLOCKED && !session->has_expired)
            return STEP_WAIT;
        return result == IO_MOVED ? STEP_AGAIN : STEP_END;
    }
    if (session->proxy->keys.has_listener && !session->client.layer)
        return begin_tls(session, first);
    if (first == TLS_RECORD_HANDSHAKE)
        return deny(session, "this proxy is not behind TLS, so its URL starts with http://");
    session->state = first == SOCKS_VERSION ? SESSION_SOCKS_GREETING : SESSION_REQUEST;
    if (first == SOCKS_VERSION) {
        session->via = VIA_SOCKS5;
        session->protocol = PROTOCOL_TCP;
    }
    return STEP_AGAIN;
}

enum step explicit_unwrap(struct session *session)
{
    struct error error;
    enum io result = tls_layer_handshake(&session->client, session->has_expired, &error);

    if (result == IO_BLOCKED)
        return STEP_WAIT;
    if (result == IO_FAILED)
        return deny(session, error.message);
    session->state = SESSION_GREET;
    return STEP_AGAIN;
}

/* A session's answers to its client: that it has its tunnel, or why it goes no further. */
#include "proxy/admission.h"
#include "proxy/exchange.h"
#include "proxy/ingress/socks.h"

enum {
    LINGER_MS = 2000
};

void session_grant_tunnel(struct session *session)
{
    if (session->via == VIA_SOCKS5)
        socks_queue_reply(session, SOCKS_SUCCEEDED);
    else
        buffer_append_string(&session->client.out, "HTTP/1.1 200 Connection established\r\n\r\n");
    session->in_tunnel = true;
}

/*
 * Closing a socket with unread input sends a reset, which can overtake our last words. So they are
 * followed by a FIN, and the client's input is thrown away until it ends or has had time enough.
 */
enum step linger_step(struct session *session)
{
    struct stream *client = &session->client;
    enum io result = IO_MOVED;

    stream_shut(client);
    for (int turn = 0; turn < SESSION_TURN && result == IO_MOVED; turn++) {
        buffer_free(&client->in);
        result = stream_fill(client);
    }
    if (result == IO_FAILED || client->is_broken || (result == IO_ENDED && client->is_shut) ||
        (session->has_expired && stream_backlog(client) == 0))
        return STEP_END;
    if (!evtimer_pending(&session->timer, NULL))
        session_set_timer(session, LINGER_MS);
    return STEP_WAIT;
}

static bool expects_socks_reply(const struct session *session)
{
    return session->via == VIA_SOCKS5 && !session->in_tunnel;
}

static bool expects_http_response(const struct session *session)
{
    if (session->state == SESSION_RELAY || (session->exchange && session->exchange->has_response))
        return false;
    return session->protocol == PROTOCOL_HTTP || session->is_inspected ||
           (session->via == VIA_CONNECT && !session->in_tunnel);
}

/* Clients show no body for a CONNECT, so the words are in a field as well. */
static void queue_response(struct session *session, const char *status, const char *words)
{
    buffer_printf(&session->client.out,
                  "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                  "Fwctl-Reason: %s\r\nConnection: close\r\n\r\n",
                  status, strlen("fwctl: \n") + strlen(words), words);
    if (!session->exchange || !session->exchange->is_head)
        buffer_printf(&session->client.out, "fwctl: %s\n", words);
}

/* A protocol with no way to say no gets a reset, and no FIN before it. */
static void queue_reset(struct session *session)
{
    stream_abort(&session->client);
    session->client.is_broken = true;
}

static enum step turn_away(struct session *session, enum reason reason, const char *words)
{
    /* RFC 8446 §6: a fatal access_denied alert. */
    static const uint8_t alert[] = {21, 3, 3, 0, 2, 2, 49};

    if (expects_socks_reply(session))
        socks_queue_reply(session,
                          reason == REASON_PROTOCOL ? SOCKS_BAD_COMMAND : SOCKS_NOT_ALLOWED);
    else if (reason == REASON_UNAUTHENTICATED && !session->in_tunnel)
        queue_response(session,
                       "407 Proxy Authentication Required\r\n"
                       "Proxy-Authenticate: Basic realm=\"fwctl\"",
                       words);
    else if (expects_http_response(session))
        queue_response(session, "403 Forbidden", words);
    else if (session->protocol == PROTOCOL_TLS && session->state < SESSION_DECRYPT)
        buffer_append(&session->client.out, alert, sizeof(alert));
    else
        queue_reset(session);
    proxy_mark_denied(session);
    return session_enter_once_logged(session, SESSION_LINGER);
}

/* A client with a token is not the one who edits the policy, but can check its role. */
static void word_for_client(const struct client *who, struct verdict verdict, struct buffer *words)
{
    verdict.remedy = verdict.decision.reason == REASON_FOREIGN_CREDENTIAL ? NULL : "";
    buffer_truncate(words, 0);
    verdict_explain(&verdict, "", words);
    buffer_printf(words, "; the client is %s, with %s%s", who->name,
                  who->role[0] ? "the role " : "no role", who->role);
}

enum step session_deny(struct session *session, const struct verdict *verdict)
{
    AUTO_BUFFER struct buffer words = buffer_make(DENIAL_TEXT_MAX);

    admission_record_denial(session, verdict);
    enforcer_explain(session->proxy->enforcer, verdict, &words);
    if (session->who)
        word_for_client(session->who, *verdict, &words);
    return turn_away(session, verdict->decision.reason, buffer_string(&words));
}

/* Browsers connect ahead of need, and scripts probe ports. For an allowed host that is no news. */
enum step session_deny_silence(struct session *session)
{
    struct attempt attempt = {ATTEMPT_PREVIEW, &session->host, session->port,
                              .client = session->who, .is_approved = session->is_approved};
    struct verdict verdict = enforcer_decide(session->proxy->enforcer, &attempt, NULL);

    if (verdict.action == ACTION_DENY)
        return session_deny(session, &verdict);
    verdict.decision.reason = REASON_NO_NAME;
    admission_record_denial(session, &verdict);
    queue_reset(session);
    return session_enter_once_logged(session, SESSION_LINGER);
}

enum step session_fail(struct session *session, const char *error)
{
    AUTO_BUFFER struct buffer words = buffer_make(DENIAL_TEXT_MAX);

    upstream_close(session, error);
    enforcer_explain_failure(session->proxy->enforcer, &session->host, session->port, error,
                             &words);
    if (expects_socks_reply(session))
        socks_queue_reply(session, SOCKS_UNREACHABLE);
    else if (expects_http_response(session))
        queue_response(session, "502 Bad Gateway", buffer_string(&words));
    else
        queue_reset(session);
    return session_enter_once_logged(session, SESSION_LINGER);
}

enum step session_abort(struct session *session, const char *error)
{
    stream_abort(&session->client);
    if (session->origin)
        stream_abort(session->origin);
    upstream_close(session, error);
    return STEP_END;
}

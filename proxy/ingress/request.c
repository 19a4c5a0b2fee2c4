/* Waits for a whole HTTP request head, and works out the host and port that it is for. */
#include <stdio.h>

#include "proxy/admission.h"
#include "proxy/exchange.h"
#include "proxy/h2/origin.h"
#include "proxy/identity.h"
#include "proxy/parent.h"

enum {
    EMPTY_BODY_MS = 3000
};

static enum step deny(struct session *session, enum reason reason, const char *why)
{
    /* A client of the explicit proxy may not have said yet where it is going. */
    bool is_known = session->via != VIA_HTTP || reason == REASON_NAME_MISMATCH ||
                    (session->exchange && session->exchange->request.target.is_given);
    struct verdict verdict = {
        .decision = {.reason = reason, .protocol = PROTOCOL_HTTP},
        .host = is_known ? &session->host : NULL,
        .port = is_known ? session->port : 0,
        .why = why || !session->is_inspected ? why : "it is inspected, and this is not HTTP",
        .remedy = reason == REASON_PROTOCOL && !why && !session->is_inspected ? NULL : "",
    };

    return session_deny(session, &verdict);
}

/* Nobody can tell whose this is, and it need not be the client of the request before it. */
static enum step deny_unparsed(struct session *session, enum reason reason, const char *why)
{
    if (session->via == VIA_HTTP) {
        upstream_close(session, NULL);
        identity_drop(session);
    }
    return deny(session, reason, why);
}

static enum step deny_mismatch(struct session *session, const struct http_authority *other)
{
    char why[sizeof(struct host_text) + 64];

    snprintf(why, sizeof(why), "its request also names %s",
             host_format(&other->host, other->port).text);
    return deny(session, REASON_NAME_MISMATCH, why);
}

/* A kept-alive connection keeps its origin only for the same host. */
static void aim_at(struct session *session, const struct host *host, uint16_t port)
{
    if (port != session->port || !host_equal(host, &session->host)) {
        upstream_close(session, NULL);
        session->is_approved = false;
    }
    session->host = *host;
    session->port = port;
}

static bool agrees(const struct http_authority *authority, const struct session *session)
{
    return !authority->is_given || (host_equal(&authority->host, &session->host) &&
                                    (authority->port == 0 || authority->port == session->port));
}

static enum step take_connect(struct session *session, const struct http_authority *target)
{
    if (session->via != VIA_HTTP)
        return deny(session, REASON_PROTOCOL, "CONNECT was sent to a server, not to FWCTL_PROXY");
    upstream_close(session, NULL);
    aim_at(session, &target->host, target->port);
    session->via = VIA_CONNECT;
    stream_consume(&session->client, session->exchange->head_length);
    exchange_free(STEAL(session->exchange));
    return session_enter(session, SESSION_ADMIT);
}

static enum step take_request(struct session *session, const struct http_request *request)
{
    const struct http_authority *authority = http_request_authority(request);

    if (request->form == FORM_AUTHORITY)
        return take_connect(session, &request->target);
    if (session->via == VIA_HTTP && request->form != FORM_ABSOLUTE)
        return deny(session, REASON_MALFORMED, "a request to a proxy must have a whole URL");
    if (!authority) {
        struct host destination = host_from_address(&session->destination.address);

        if (!session->in_tunnel)
            aim_at(session, &destination, session->port);
        return deny(session, REASON_NO_NAME, "its HTTP request names no host");
    }
    if (!session->in_tunnel)
        aim_at(session, &authority->host,
               session->via == VIA_HTTP ? authority->port ?: 80 : session->port);
    if (request->form == FORM_ABSOLUTE &&
        !cursor_equals_caseless(request->scheme, session->is_inspected ? "https" : "http"))
        return deny(session, REASON_PROTOCOL, "a proxy is asked for other schemes with CONNECT");
    if (!agrees(&request->target, session))
        return deny_mismatch(session, &request->target);
    if (!agrees(&request->host, session))
        return deny_mismatch(session, &request->host);
    if ((session->origin_speaks_h2 && !h2_origin_can_carry(request)) ||
        (session->is_forwarded && !parent_can_forward(request)) ||
        (session->is_inspected && session->origin && !stream_is_quiet(session->origin)))
        upstream_close(session, NULL);
    return session_enter(session, SESSION_ADMIT);
}

/* Each request to the proxy itself must show a token. Those inside a tunnel go by the tunnel's. */
static enum step take_credentials(struct session *session, const struct http_request *request)
{
    struct verdict verdict = {0};

    if (session->via != VIA_HTTP || identity_establish_http(session, request, &verdict))
        return take_request(session, request);
    if (request->target.is_given) {
        aim_at(session, &request->target.host, request->target.port ?: 80);
        verdict.host = &session->host;
        verdict.port = session->port;
    }
    if (request->form == FORM_AUTHORITY) {
        session->via = VIA_CONNECT;
        session->protocol = protocol_default(session->port);
        exchange_free(STEAL(session->exchange));
    }
    return session_deny(session, &verdict);
}

/*
 * Some clients end a GET with an empty DATA frame, or an empty run of chunks, and that is no body.
 * False if it is too soon to tell.
 */
static bool skip_empty_body(struct session *session)
{
    struct exchange *exchange = session->exchange;
    struct http_request *request = &exchange->request;
    struct cursor input = buffer_view(&session->client.in);
    struct cursor empty = cursor_from_string(HTTP_NO_CHUNKS);
    uint8_t got, wanted;

    if (!http_request_is_fetch(request) || !http_body_is_chunked(&request->body) ||
        request->expects_continue)
        return true;
    cursor_skip(&input, exchange->head_length);
    while (cursor_take_u8(&empty, &wanted)) {
        if (!cursor_take_u8(&input, &got))
            return session->has_expired || session->client.has_ended;
        if (got != wanted)
            return true;
    }
    exchange->head_length += strlen(HTTP_NO_CHUNKS);
    http_request_drop_body(request);
    return true;
}

/* More input would move the head, so that is parsed anew. */
static enum step wait_for_body(struct session *session)
{
    exchange_free(STEAL(session->exchange));
    if (stream_fill(&session->client) != IO_BLOCKED)
        return STEP_AGAIN;
    if (!evtimer_pending(&session->timer, NULL))
        session_set_timer(session, EMPTY_BODY_MS);
    return STEP_WAIT;
}

static enum step take_head(struct session *session, struct cursor head)
{
    struct exchange *exchange = exchange_new();
    bool is_valid;

    if (!exchange)
        return session_abort(session, "out of memory");
    session->exchange = exchange;
    session->head_scanned = 0;
    exchange->head_length = head.length;
    is_valid = http_parse_request(head, &exchange->request);
    exchange->is_head = cursor_equals_caseless(exchange->request.method, "HEAD");
    if (is_valid)
        return skip_empty_body(session) ? take_credentials(session, &exchange->request)
                                        : wait_for_body(session);
    if (session->via == VIA_HTTP && exchange->request.target.is_given)
        aim_at(session, &exchange->request.target.host, exchange->request.target.port ?: 80);
    /* RFC 9113 §3.4: HTTP/2 without TLS, whose requests we cannot check. */
    if (cursor_skip_prefix(&head, "PRI * HTTP/2.0"))
        return deny_unparsed(session, REASON_PROTOCOL, NULL);
    return deny_unparsed(session, REASON_MALFORMED, "its HTTP request is malformed or ambiguous");
}

/* Between requests the client may take as long as it likes, and the origin may hang up. */
static enum step wait_idle(struct session *session, enum io result)
{
    if (session_hides_h2(session) && !stream_is_quiet(session->origin))
        upstream_close(session, NULL);
    if (result == IO_BLOCKED && !session->has_expired &&
        (!session->origin || stream_is_quiet(session->origin)))
        return STEP_WAIT;
    if (session->in_tunnel && !session->origin && !session->is_inspected)
        return session_deny_silence(session);
    upstream_close(session, NULL);
    return session_enter(session, SESSION_LINGER);
}

enum step request_read(struct session *session)
{
    if (!stream_flush(&session->client))
        return STEP_WAIT;
    for (;;) {
        struct cursor input = buffer_view(&session->client.in), rest = input;
        enum parse scanned = http_scan_head(input, &session->head_scanned);
        enum io result;

        if (scanned == PARSE_DONE)
            return take_head(session, cursor_take_up_to(&input, session->head_scanned));
        if (scanned == PARSE_INVALID)
            return deny_unparsed(session, REASON_MALFORMED, "its HTTP request head is over 64 KiB");
        cursor_skip_prefix(&rest, "\r\n");
        if (!cursor_equals(rest, "\r") && http_sniff(rest) == PARSE_INVALID)
            return deny_unparsed(session,
                                 session->via == VIA_HTTP ? REASON_MALFORMED : REASON_PROTOCOL,
                                 session->via == VIA_HTTP ? "it is not an HTTP request" : NULL);
        result = stream_fill(&session->client);
        if (result == IO_MOVED)
            continue;
        if (cursor_at_end(&rest))
            return wait_idle(session, result);
        if (result != IO_BLOCKED || session->has_expired)
            return deny_unparsed(session, REASON_MALFORMED, "its HTTP request was never finished");
        if (!evtimer_pending(&session->timer, NULL))
            session_set_timer(session, SESSION_HEAD_TIMEOUT_MS);
        return STEP_WAIT;
    }
}

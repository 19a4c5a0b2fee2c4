#include "proxy/ingress/http.h"

enum {
    EMPTY_BODY_MS = 3000
};

static enum ingress deny(const struct downstream *client, const struct ingress_head *head,
                         struct ingress_details *details, enum reason reason, const char *why)
{
    /* A client of the explicit proxy may not have said yet where it is going. */
    bool is_known = client->via != VIA_HTTP || reason == REASON_NAME_MISMATCH ||
                    (head->length > 0 && head->request.target.is_given);

    details->verdict = (struct verdict){
        .decision = {.reason = reason, .protocol = PROTOCOL_HTTP},
        .host = is_known ? &client->host : NULL,
        .port = is_known ? client->port : 0,
        .why = why,
        .remedy = reason != REASON_PROTOCOL || why ? "" : NULL,
    };
    return INGRESS_DENIED;
}

static const char *not_http(const struct downstream *client)
{
    return client->is_inspected ? "it is inspected, and this is not HTTP" : NULL;
}

static void set_target(struct downstream *client, struct ingress_head *head,
                       const struct host *host, uint16_t port)
{
    head->has_new_target = port != client->port || !host_equal(host, &client->host);
    if (head->has_new_target)
        client->is_approved = false;
    client->host = *host;
    client->port = port;
}

/*
 * Some clients end a GET with an empty DATA frame, or an empty run of chunks, and that is no body.
 * False if it is too soon to tell.
 */
static bool skip_empty_body(const struct downstream *client, struct ingress_head *head)
{
    struct http_request *request = &head->request;
    struct cursor input = buffer_view(&client->stream.in);
    struct cursor empty = cursor_from_string(HTTP_NO_CHUNKS);
    uint8_t got, wanted;

    if (!http_request_is_fetch(request) || !http_body_is_chunked(&request->body) ||
        request->expects_continue)
        return true;
    cursor_skip(&input, head->length);
    while (cursor_take_u8(&empty, &wanted)) {
        if (!cursor_take_u8(&input, &got))
            return client->has_expired || client->stream.has_ended;
        if (got != wanted)
            return true;
    }
    head->length += strlen(HTTP_NO_CHUNKS);
    http_request_drop_body(request);
    return true;
}

static enum ingress wait_up_to(struct downstream *client, uint64_t milliseconds)
{
    if (!evtimer_pending(&client->timer, NULL))
        downstream_set_timer(client, milliseconds);
    return INGRESS_MORE;
}

static enum ingress parse_head(struct downstream *client, struct cursor text,
                               struct ingress_head *head, struct ingress_details *details)
{
    const struct http_authority *target = &head->request.target;

    client->head_scanned = 0;
    head->length = text.length;
    if (http_parse_request(text, &head->request)) {
        if (skip_empty_body(client, head))
            return INGRESS_HTTP;
        /* More input moves the head, so that is parsed anew. */
        return stream_fill(&client->stream) == IO_BLOCKED ? wait_up_to(client, EMPTY_BODY_MS)
                                                          : INGRESS_AGAIN;
    }
    if (client->via == VIA_HTTP && target->is_given)
        set_target(client, head, &target->host, target->port ?: 80);
    /* RFC 9113 §3.4: HTTP/2 without TLS, whose requests we cannot check. */
    if (cursor_skip_prefix(&text, "PRI * HTTP/2.0"))
        return deny(client, head, details, REASON_PROTOCOL, not_http(client));
    return deny(client, head, details, REASON_MALFORMED,
                "its HTTP request is malformed or ambiguous");
}

enum ingress ingress_read_head(struct downstream *client, struct ingress_head *head,
                               struct ingress_details *details)
{
    head->length = 0;
    head->has_new_target = false;
    if (!stream_flush(&client->stream))
        return INGRESS_MORE;
    for (;;) {
        struct cursor input = buffer_view(&client->stream.in), rest = input;
        enum parse scanned = http_scan_head(input, &client->head_scanned);
        enum io result;
        bool may_wait;

        if (scanned == PARSE_DONE)
            return parse_head(client, cursor_take_up_to(&input, client->head_scanned), head,
                              details);
        if (scanned == PARSE_INVALID)
            return deny(client, head, details, REASON_MALFORMED,
                        "its HTTP request head is over 64 KiB");
        cursor_skip_prefix(&rest, "\r\n");
        if (!cursor_equals(rest, "\r") && http_sniff(rest) == PARSE_INVALID)
            return client->via == VIA_HTTP
                       ? deny(client, head, details, REASON_MALFORMED, "it is not an HTTP request")
                       : deny(client, head, details, REASON_PROTOCOL, not_http(client));
        result = stream_fill(&client->stream);
        if (result == IO_MOVED)
            continue;
        may_wait = result == IO_BLOCKED && !client->has_expired;
        if (cursor_at_end(&rest))
            return may_wait ? INGRESS_IDLE : INGRESS_LEFT;
        if (may_wait)
            return wait_up_to(client, HEAD_TIMEOUT_MS);
        return deny(client, head, details, REASON_MALFORMED, "its HTTP request was never finished");
    }
}

enum ingress ingress_take_head(struct downstream *client, struct ingress_head *head,
                               struct ingress_details *details)
{
    const struct http_request *request = &head->request;
    const struct http_authority *authority = http_request_authority(request);
    const struct http_authority *named[] = {&request->target, &request->host};

    if (request->form == FORM_AUTHORITY) {
        if (client->via != VIA_HTTP)
            return deny(client, head, details, REASON_PROTOCOL,
                        "CONNECT was sent to a server, not to FWCTL_PROXY");
        set_target(client, head, &request->target.host, request->target.port);
        client->via = VIA_CONNECT;
        stream_consume(&client->stream, head->length);
        return INGRESS_TARGET;
    }
    if (client->via == VIA_HTTP && request->form != FORM_ABSOLUTE)
        return deny(client, head, details, REASON_MALFORMED,
                    "a request to a proxy must have a whole URL");
    if (!authority) {
        struct host destination = host_from_address(&client->destination.address);

        if (!client->in_tunnel)
            set_target(client, head, &destination, client->port);
        return deny(client, head, details, REASON_NO_NAME, "its HTTP request names no host");
    }
    if (!client->in_tunnel)
        set_target(client, head, &authority->host,
                   client->via == VIA_HTTP ? authority->port ?: 80 : client->port);
    if (request->form == FORM_ABSOLUTE &&
        !cursor_equals_caseless(request->scheme, client->is_inspected ? "https" : "http"))
        return deny(client, head, details, REASON_PROTOCOL,
                    "a proxy is asked for other schemes with CONNECT");
    for (size_t i = 0; i < ARRAY_SIZE(named); i++) {
        if (!named[i]->is_given || (host_equal(&named[i]->host, &client->host) &&
                                    (named[i]->port == 0 || named[i]->port == client->port)))
            continue;
        error_set(&details->error, "its request also names %s",
                  host_format(&named[i]->host, named[i]->port).text);
        return deny(client, head, details, REASON_NAME_MISMATCH, details->error.message);
    }
    return INGRESS_TARGET;
}

void ingress_refuse_head(struct downstream *client, struct ingress_head *head,
                         struct verdict *denial)
{
    const struct http_authority *target = &head->request.target;

    if (target->is_given) {
        set_target(client, head, &target->host, target->port ?: 80);
        denial->host = &client->host;
        denial->port = client->port;
    }
    if (head->request.form == FORM_AUTHORITY) {
        client->via = VIA_CONNECT;
        client->protocol = protocol_default(client->port);
    }
}

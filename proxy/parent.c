#include "proxy/parent.h"

#include "base/base64.h"
#include "base/hash.h"
#include "proxy/admission.h"
#include "proxy/exchange.h"
#include "proxy/tls/layer.h"

enum {
    REASON_MAX = 300
};

uint64_t parent_id(const struct session *session, const struct verdict *verdict)
{
    const struct parent *parent = &session->proxy->enforcer->parent;

    if (!verdict->uses_parent)
        return 0;
    return 1 | hash_bytes(cursor_from_string(host_format(&parent->host, parent->port).text),
                          parent->is_tls);
}

void parent_append_authorization(const struct session *session, struct buffer *head)
{
    AUTO_BUFFER struct buffer pair = buffer_make(HTTP_HEAD_MAX);

    parent_append_credentials(&session->proxy->enforcer->parent, &pair);
    if (buffer_length(&pair) == 0)
        return;
    buffer_append_string(head, "Proxy-Authorization: Basic ");
    base64_encode(buffer_view(&pair), BASE64_STANDARD, head);
    buffer_append_string(head, "\r\n");
}

/* Most proxies tunnel only to port 443, so plain HTTP is sent to them as it is, by its whole URL.
 */
static enum step ask(struct session *session)
{
    struct host_text target = host_format(&session->host, session->port);
    struct buffer *out = &session->origin->out;

    session->is_forwarded = session->protocol == PROTOCOL_HTTP && session->exchange &&
                            parent_can_forward(&session->exchange->request);
    if (session->is_forwarded)
        return upstream_arrive(session);
    buffer_printf(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", target.text, target.text);
    parent_append_authorization(session, out);
    buffer_append_string(out, "\r\n");
    session->origin->meter = (struct meter){0};
    return session_enter_timed(session, SESSION_PARENT_REPLY);
}

static enum step fail(struct session *session, struct error *error)
{
    error_wrap(error, "the parent proxy");
    return session_fail(session, error->message);
}

enum step parent_begin(struct session *session)
{
    const struct parent *parent = &session->proxy->enforcer->parent;
    struct error error;
    SSL *ssl;

    if (!parent->is_tls)
        return ask(session);
    ssl = tls_keys_connect(&session->proxy->keys, &parent->host, false, &error);
    if (!ssl || !tls_layer_push(session->origin, ssl, &error))
        return fail(session, &error);
    return session_enter_timed(session, SESSION_PARENT_TLS);
}

enum step parent_greet(struct session *session)
{
    struct error error;
    enum io result = tls_layer_handshake(session->origin, session->has_expired, &error);

    if (result == IO_BLOCKED)
        return STEP_WAIT;
    return result == IO_MOVED ? ask(session) : fail(session, &error);
}

/*
 * The client would take a 407 for ours. Before 7.2, Squid's error pages quote the request, and so
 * our credentials (CVE-2025-62168).
 */
bool parent_answers_us(const struct session *session, const struct http_response *response)
{
    bool has_credentials = session->proxy->enforcer->parent.userinfo.length > 0;
    struct cursor lines = response->fields, line;

    /* A line that is no field must not hide those after it. */
    while (has_credentials && cursor_take_until(&lines, '\n', &line))
        if (cursor_skip_prefix_caseless(&line, "x-squid-error:"))
            return true;
    return response->status == 407;
}

/* A parent that is fwctl says why. */
static void append_reason(struct cursor lines, struct buffer *words)
{
    struct cursor name, value;

    while (http_take_field(&lines, &name, &value))
        if (cursor_equals_caseless(name, "fwctl-reason"))
            buffer_append_printable(words, cursor_take_up_to(&value, REASON_MAX));
}

enum step parent_fail(struct session *session, const struct http_response *response)
{
    AUTO_BUFFER struct buffer reason = buffer_make(REASON_MAX);
    struct error error;

    append_reason(response->fields, &reason);
    error_set(&error, "it answered %u%s%s%s", response->status,
              response->status == 407   ? ", so it wants other credentials"
              : response->status == 403 ? ", so its own rules deny this"
                                        : "",
              buffer_length(&reason) > 0 ? ": " : "", buffer_string(&reason));
    return fail(session, &error);
}

enum step parent_read_reply(struct session *session)
{
    struct stream *origin = session->origin;
    struct cursor input = buffer_view(&origin->in);
    enum parse scanned = http_scan_head(input, &session->head_scanned);
    struct http_response response;
    enum io result;

    stream_flush(origin);
    if (scanned == PARSE_MORE) {
        result = stream_fill(origin);
        if (result == IO_BLOCKED && !session->has_expired)
            return STEP_WAIT;
        return result == IO_MOVED ? STEP_AGAIN
                                  : session_fail(session, "the parent proxy: it gave no answer");
    }
    if (scanned == PARSE_INVALID ||
        !http_parse_response(cursor_take_up_to(&input, session->head_scanned), true, &response))
        return session_fail(session, "the parent proxy: its answer is not HTTP");
    if (response.status / 100 != 2)
        return parent_fail(session, &response);
    stream_consume(origin, session->head_scanned);
    session->head_scanned = 0;
    origin->sent = 0;
    origin->received = input.length;
    return upstream_holds(session) ? upstream_arrive(session) : STEP_END;
}

#include "proxy/upstream.h"

#include <errno.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/hash.h"
#include "enforce/push.h"
#include "policies/ceiling.h"
#include "proxy/io/dialer.h"
#include "proxy/tls/layer.h"

enum {
    LOGGED_PATH_MAX = 4096,
    LOGGED_REFS_MAX = 4096, /* bytes */
    SHORT_TEXT_MAX = 64,
    ESCAPED_BYTE_MAX = 6,
    PARENT_REASON_MAX = 300,
};

static void add_client(const struct downstream *client, struct buffer *record)
{
    const struct client *who = downstream_who(client);

    if (!who) {
        enforcer_add_client(client->enforcer, record, &client->source);
        return;
    }
    json_add_string(record, "client", who->name);
    if (who->role[0])
        json_add_string(record, "role", who->role);
}

static void add_target(struct buffer *record, const struct verdict *verdict)
{
    if (verdict->host)
        json_add_string(record, "host", host_format(verdict->host, 0).text);
    if (verdict->port)
        json_add_number(record, "port", verdict->port);
}

static void add_connect(const struct downstream *client, struct buffer *record, uint64_t conn,
                        const struct verdict *verdict)
{
    static const char *const vias[] = {[VIA_TRANSPARENT] = "transparent",
                                       [VIA_CONNECT] = "connect",
                                       [VIA_HTTP] = "http",
                                       [VIA_SOCKS5] = "socks5"};

    json_add_number(record, "conn", conn);
    json_add_string(record, "via", vias[client->via]);
    json_add_string(record, "protocol", protocol_name(client->protocol));
    if (client->is_inspected)
        json_add_bool(record, "inspected", true);
    add_target(record, verdict);
    add_client(client, record);
    if (client->identity)
        json_add_string(record, "source", address_format(&client->source).text);
    enforcer_add_verdict(client->enforcer, record, verdict);
    attribution_name(client->enforcer, record, client->program);
}

/* As many as fit in `room`. False if that is not all. */
static bool add_refs(struct buffer *record, struct cursor refs, size_t room)
{
    struct cursor lines = cursor_take_up_to(&refs, room), ref;

    json_open_array(record, "refs");
    while (cursor_take_until(&lines, '\n', &ref)) {
        cursor_skip_prefix(&ref, ":");
        json_add_text(record, NULL, ref);
    }
    json_close_array(record);
    return cursor_at_end(&refs);
}

/* A path is cut short for a client with no token, and as the log nears its limit. */
static void add_request(const struct downstream *client, struct buffer *record, uint64_t conn,
                        const struct verdict *verdict, const struct http_request *request)
{
    struct audit_log *log = &client->enforcer->log;
    uint64_t room = MIN(audit_room(log, AUDIT_TRAFFIC) / ESCAPED_BYTE_MAX, LOGGED_PATH_MAX);
    struct cursor path = http_request_bare_path(request);
    bool is_unauthenticated = client->identities->are_needed && !client->identity;
    bool has_all_refs = true;

    json_add_number(record, "conn", conn);
    json_add_text(record, "method", request->method);
    add_target(record, verdict);
    json_add_text(
        record, "path",
        cursor_take_up_to(&path, is_unauthenticated ? SHORT_TEXT_MAX : MAX(room, SHORT_TEXT_MAX)));
    if (verdict->push && verdict->push->refs.length > 0)
        has_all_refs = add_refs(record, verdict->push->refs, MIN(room, LOGGED_REFS_MAX));
    if (!cursor_at_end(&path) || !has_all_refs)
        json_add_bool(record, "truncated", true);
    if (verdict_cause(verdict) == REASON_GIT_REF && verdict->why)
        json_add_string(record, "detail", verdict->why);
    add_client(client, record);
    enforcer_add_verdict(client->enforcer, record, verdict);
}

void upstream_log_request(const struct upstream_conn *upstream, const struct verdict *verdict,
                          const struct http_request *request)
{
    struct enforcer *enforcer = upstream->client->enforcer;

    if (request) {
        counters_add(&enforcer->shared->counters, COUNTED_REQUEST, verdict);
        add_request(upstream->client, audit_begin(&enforcer->log, "request"), upstream->id, verdict,
                    request);
        audit_end(&enforcer->log);
    }
    enforcer_explain(enforcer, verdict, NULL);
}

void upstream_log_verdict(const struct upstream_conn *upstream, const struct verdict *verdict)
{
    struct enforcer *enforcer = upstream->client->enforcer;

    add_connect(upstream->client, audit_begin(&enforcer->log, "connect"), upstream->id, verdict);
    audit_end(&enforcer->log);
    enforcer_explain(enforcer, verdict, NULL);
}

void upstream_log_denial(struct upstream_conn *upstream, const struct verdict *verdict,
                         const struct http_request *request)
{
    const struct downstream *client = upstream->client;
    struct enforcer *enforcer = client->enforcer;
    struct buffer *record;
    uint64_t conn;

    upstream_close(upstream, NULL);
    record = enforcer_begin_denial(enforcer, "connect", downstream_who(client),
                                   downstream_source(client), verdict);
    counters_add(&enforcer->shared->counters, COUNTED_CONNECT, verdict);
    if (request)
        counters_add(&enforcer->shared->counters, COUNTED_REQUEST, verdict);
    if (!record)
        return;
    conn = ++enforcer->shared->totals.last_conn;
    add_connect(client, record, conn, verdict);
    if (verdict->address)
        json_add_string(record, "address", address_format(verdict->address).text);
    if (verdict->why)
        json_add_string(record, "detail", verdict->why);
    attribution_end(enforcer);
    if (request) {
        add_request(client, attribution_begin(enforcer, "request", NULL), conn, verdict, request);
        attribution_end(enforcer);
    }
}

void upstream_log_lookup(const struct upstream_conn *upstream, const struct host *host)
{
    struct audit_log *log = &upstream->client->enforcer->log;
    struct buffer *record = audit_begin(log, "lookup");

    json_add_string(record, "host", host->name.text);
    add_client(upstream->client, record);
    audit_end(log);
}

static uint64_t parent_id(const struct parent *parent, const struct verdict *verdict)
{
    if (!verdict->uses_parent)
        return 0;
    return 1 | hash_bytes(cursor_from_string(host_format(&parent->host, parent->port).text),
                          parent->is_tls);
}

bool upstream_open(struct upstream_conn *upstream, const struct verdict *verdict,
                   const struct answer *answer, const struct http_request *request,
                   struct error *error)
{
    struct downstream *client = upstream->client;
    struct enforcer *enforcer = client->enforcer;
    const struct parent *parent = &enforcer->parent;
    struct buffer *record = audit_begin(&enforcer->log, "connect");

    upstream->id = ++enforcer->shared->totals.last_conn;
    upstream->opened_at = clock_now();
    upstream->parent_id = parent_id(parent, verdict);
    enforcer->shared->totals.connections++;
    counters_add(&enforcer->shared->counters, COUNTED_CONNECT, verdict);
    add_connect(client, record, upstream->id, verdict);
    /* Through a parent, the addresses are the parent's own. */
    record_add_answers(record, answer ? answer->addresses : NULL,
                       answer && !upstream->parent_id ? answer->count : 0);
    if (upstream->parent_id)
        json_add_string(record, "parent", host_format(&parent->host, parent->port).text);
    if (answer && answer->count == 0)
        json_add_string(record, "error", answer_failure(answer));
    audit_end(&enforcer->log);
    audit_owe(&enforcer->log);
    upstream_log_request(upstream, verdict, request);

    if (!answer)
        return false;
    if (answer->count == 0)
        return error_set(error, "%s%s", upstream->parent_id ? "the parent proxy: " : "",
                         answer_failure(answer));
    upstream->dialer =
        dialer_new(client->stream.poller, answer->addresses, answer->count,
                   &client->destination.address, upstream->parent_id ? parent->port : client->port,
                   client->stream.wake, client->stream.owner);
    if (!upstream->dialer)
        return error_set(error, "out of memory");
    if (upstream->parent_id || buffer_length(&client->stream.in) > 0)
        dialer_speak_first(upstream->dialer);
    upstream->is_awaited = upstream->pool && request && h2_origin_can_carry(request);
    if (upstream->is_awaited)
        pool_begin_dial(upstream->pool);
    return true;
}

static void end_dial(struct upstream_conn *upstream, enum pool_dial outcome)
{
    if (upstream->is_awaited)
        pool_end_dial(upstream->pool, outcome);
    upstream->is_awaited = false;
}

static void log_close(const struct upstream_conn *upstream, uint64_t sent, uint64_t received,
                      const char *error)
{
    struct enforcer *enforcer = upstream->client->enforcer;
    struct shared_state *shared = enforcer->shared;
    struct cursor words = cursor_from_string(error ?: "");
    struct buffer *record = audit_begin(&enforcer->log, "close");
    uint64_t duration = clock_now() - upstream->opened_at;

    audit_repay(&enforcer->log);
    if (audit_is_full(&enforcer->log))
        words = cursor_take_up_to(&words, SHORT_TEXT_MAX); /* to fit in AUDIT_OWED_MAX */
    json_add_number(record, "conn", upstream->id);
    add_client(upstream->client, record);
    if (upstream->has_address)
        json_add_string(record, "address", address_format(&upstream->address).text);
    json_add_number(record, "bytes_out", sent);
    json_add_number(record, "bytes_in", received);
    json_add_number(record, "duration_ms", duration);
    if (error)
        json_add_text(record, "error", words);
    audit_end(&enforcer->log);
    shared->totals.bytes_out += sent;
    shared->totals.bytes_in += received;
    shared->counters.errors += error != NULL;
    histogram_add(&shared->counters.durations, duration);
}

void upstream_close(struct upstream_conn *upstream, const char *error)
{
    struct stream *stream = upstream->stream;
    uint64_t sent = stream ? stream->sent : 0, received = stream ? stream->received : 0;
    struct pool_conn *conn = upstream->speaks_h2 ? upstream->conn : NULL;

    if (!upstream->id)
        return;
    end_dial(upstream, POOL_DIAL_ABANDONED);
    if (conn && stream)
        conn->is_aborted |= stream->is_aborted;
    if (stream)
        stream_close(stream);
    if (!conn) {
        log_close(upstream, sent, received, error);
        dialer_free(upstream->dialer);
    } else if (pool_conn_leave(conn, sent, received, error)) {
        log_close(upstream, conn->sent, conn->received,
                  conn->error.message[0] ? conn->error.message : NULL);
        pool_conn_free(conn);
    }
    free(stream);
    free(upstream->meters);
    *upstream = (struct upstream_conn){.client = upstream->client, .pool = upstream->pool};
}

/* With no room to keep its account, a budget is as good as spent. */
static struct meter make_meter(const struct downstream *client, const struct ceiling *ceiling,
                               const struct rule *budget)
{
    static struct upload_account overflow;
    uint64_t *spent;

    if (!budget)
        return (struct meter){0};
    spent = enforcer_uploaded(client->enforcer, downstream_who(client), ceiling, budget);
    return (struct meter){.spent = spent ?: &overflow.spent, .limit = spent ? budget->upload : 0};
}

/* The policy's is the first, since observe mode may lift that one. */
static bool set_meters(struct upstream_conn *upstream, const struct verdict *verdict)
{
    const struct downstream *client = upstream->client;
    struct meter *last = &upstream->stream->meter;
    size_t count = 0;

    *last = make_meter(client, NULL, verdict->decision.budget);
    CEILINGS_FOREACH(ceiling, &client->enforcer->policy->ceilings) {
        const struct rule *budget = ceiling_decide(ceiling, verdict->host, verdict->port).budget;

        if (!budget)
            continue;
        if (!upstream->meters && !(upstream->meters = calloc(CEILINGS_MAX, sizeof(*last))))
            return false;
        last->next = &upstream->meters[count++];
        last = last->next;
        *last = make_meter(client, ceiling, budget);
    }
    return true;
}

bool upstream_join(struct upstream_conn *upstream, const struct verdict *verdict,
                   const struct answer *answer)
{
    const struct downstream *client = upstream->client;
    struct pool_conn *conn =
        upstream->pool
            ? pool_find(upstream->pool, parent_id(&client->enforcer->parent, verdict), answer)
            : NULL;

    if (!conn || !(upstream->stream =
                       h2_origin_add_slot(conn->h2, client->stream.wake, client->stream.owner)))
        return false;
    upstream->conn = conn;
    upstream->speaks_h2 = true;
    conn->was_joined = true;
    upstream->id = conn->id;
    upstream->opened_at = conn->opened_at;
    upstream->parent_id = conn->parent_id;
    upstream->address = conn->address;
    upstream->has_address = true;
    if (set_meters(upstream, verdict))
        return true;
    upstream_close(upstream, NULL);
    return false;
}

const char *upstream_recheck(struct upstream_conn *upstream, const struct verdict *verdict)
{
    struct enforcer *enforcer = upstream->client->enforcer;

    if (verdict->action == ACTION_INSPECT || verdict->action == ACTION_READ)
        return "the policy now has it inspected";
    if (verdict->action != ACTION_ALLOW) {
        enforcer_explain(enforcer, verdict, NULL);
        return verdict->decision.reason == REASON_UNAUTHENTICATED
                   ? verdict->why
                   : "the policy no longer allows it";
    }
    if (parent_id(&enforcer->parent, verdict) != upstream->parent_id)
        return "the parent proxy has changed";
    return set_meters(upstream, verdict) ? NULL : "out of memory";
}

/* Whether a request can go by its whole URL. A parent would echo a TRACE, with our credentials. */
static bool can_forward(const struct http_request *request)
{
    return !request->wants_websocket && !cursor_equals_caseless(request->method, "TRACE");
}

bool upstream_can_carry(struct upstream_conn *upstream, const struct http_request *request)
{
    return (!upstream->speaks_h2 || h2_origin_can_carry(request)) &&
           (!upstream->is_forwarded || can_forward(request)) &&
           (!upstream->client->is_inspected || !upstream->stream ||
            stream_is_quiet(upstream->stream));
}

void upstream_append_authorization(const struct upstream_conn *upstream, struct buffer *head)
{
    AUTO_BUFFER struct buffer pair = buffer_make(HTTP_HEAD_MAX);

    parent_append_credentials(&upstream->client->enforcer->parent, &pair);
    if (buffer_length(&pair) == 0)
        return;
    buffer_append_string(head, "Proxy-Authorization: Basic ");
    base64_encode(buffer_view(&pair), BASE64_STANDARD, head);
    buffer_append_string(head, "\r\n");
}

/* A parent that is fwctl says why. */
static void describe_refusal(const struct http_response *response, struct error *error)
{
    AUTO_BUFFER struct buffer reason = buffer_make(PARENT_REASON_MAX);
    struct cursor lines = response->fields, name, value;

    while (http_take_field(&lines, &name, &value))
        if (cursor_equals_caseless(name, "fwctl-reason"))
            buffer_append_printable(&reason, cursor_take_up_to(&value, PARENT_REASON_MAX));
    error_set(error, "the parent proxy: it answered %u%s%s%s", response->status,
              response->status == 407   ? ", so it wants other credentials"
              : response->status == 403 ? ", so its own rules deny this"
                                        : "",
              buffer_length(&reason) > 0 ? ": " : "", buffer_string(&reason));
}

/*
 * The client would take a 407 for ours. Before 7.2, Squid's error pages quote the request, and so
 * our credentials (CVE-2025-62168).
 */
bool upstream_withholds(const struct upstream_conn *upstream, const struct http_response *response,
                        struct error *error)
{
    bool has_credentials = upstream->client->enforcer->parent.userinfo.length > 0;
    bool is_for_us = response->status == 407;
    struct cursor lines = response->fields, line;

    if (!upstream->is_forwarded)
        return false;
    /* A line that is no field must not hide those after it. */
    while (has_credentials && cursor_take_until(&lines, '\n', &line))
        is_for_us |= cursor_skip_prefix_caseless(&line, "x-squid-error:");
    if (is_for_us)
        describe_refusal(response, error);
    return is_for_us;
}

static enum upstream_status fail_at_parent(struct error *error)
{
    error_wrap(error, "the parent proxy");
    return UPSTREAM_FAILED;
}

static enum upstream_status dial(struct upstream_conn *upstream, struct error *error)
{
    enum dial result = dialer_step(upstream->dialer, &upstream->stream, &upstream->address);

    if (result == DIAL_PENDING)
        return UPSTREAM_WAIT;
    upstream->has_address = true;
    if (result == DIAL_FAILED) {
        error_set(error, "%s", strerror(errno));
        return upstream->parent_id ? fail_at_parent(error) : UPSTREAM_FAILED;
    }
    dialer_free(STEAL(upstream->dialer));
    histogram_add(&upstream->client->enforcer->shared->counters.dials,
                  clock_now() - upstream->opened_at);
    upstream->state = UPSTREAM_CONNECTED;
    return UPSTREAM_RECHECK;
}

static enum upstream_status step(struct upstream_conn *upstream, const struct http_request *request,
                                 struct error *error);

static enum upstream_status begin_handshake(struct upstream_conn *upstream,
                                            enum upstream_state state,
                                            const struct http_request *request, struct error *error)
{
    downstream_set_timer(upstream->client, HEAD_TIMEOUT_MS);
    upstream->state = state;
    return step(upstream, request, error);
}

/* The stream now leads to the origin itself, or to a parent that forwards requests. */
static enum upstream_status secure_origin(struct upstream_conn *upstream,
                                          const struct http_request *request, struct error *error)
{
    const struct downstream *client = upstream->client;
    SSL *ssl;

    if (!client->is_inspected)
        return UPSTREAM_READY;
    ssl = tls_keys_connect(client->keys, &client->host, request && h2_origin_can_carry(request),
                           error);
    if (!ssl || !tls_layer_push(upstream->stream, ssl, error))
        return UPSTREAM_FAILED;
    return begin_handshake(upstream, UPSTREAM_ORIGIN_TLS, request, error);
}

/* Most proxies tunnel only to port 443, so plain HTTP is sent to them by its whole URL. */
static enum upstream_status ask_parent(struct upstream_conn *upstream,
                                       const struct http_request *request, struct error *error)
{
    const struct downstream *client = upstream->client;
    struct host_text target = host_format(&client->host, client->port);
    struct buffer *out = &upstream->stream->out;

    upstream->is_forwarded = client->protocol == PROTOCOL_HTTP && request && can_forward(request);
    if (upstream->is_forwarded)
        return secure_origin(upstream, request, error);
    buffer_printf(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", target.text, target.text);
    upstream_append_authorization(upstream, out);
    buffer_append_string(out, "\r\n");
    upstream->stream->meter = (struct meter){0};
    return begin_handshake(upstream, UPSTREAM_PARENT_REPLY, request, error);
}

static enum upstream_status read_parent_reply(struct upstream_conn *upstream, struct error *error)
{
    struct stream *stream = upstream->stream;
    struct http_response response;
    struct cursor input;
    enum parse scanned;
    size_t length = 0;

    stream_flush(stream);
    while ((scanned = http_scan_head(buffer_view(&stream->in), &length)) == PARSE_MORE) {
        enum io result = stream_fill(stream);

        if (result == IO_BLOCKED && !upstream->client->has_expired)
            return UPSTREAM_WAIT;
        if (result != IO_MOVED) {
            error_set(error, "it gave no answer");
            return fail_at_parent(error);
        }
    }
    input = buffer_view(&stream->in);
    if (scanned == PARSE_INVALID ||
        !http_parse_response(cursor_take_up_to(&input, length), true, &response)) {
        error_set(error, "its answer is not HTTP");
        return fail_at_parent(error);
    }
    if (response.status / 100 != 2) {
        describe_refusal(&response, error);
        return UPSTREAM_FAILED;
    }
    stream_consume(stream, length);
    stream->sent = 0;
    stream->received = input.length;
    upstream->state = UPSTREAM_REACHED;
    return UPSTREAM_RECHECK;
}

/* The socket becomes the connection's, and its meter goes to the first slot. */
static bool start_h2(struct upstream_conn *upstream)
{
    const struct stream *client = &upstream->client->stream;
    struct meter meter = upstream->stream->meter;
    struct pool_conn *conn = pool_conn_new(upstream->pool, upstream->stream);

    if (!conn)
        return false;
    conn->id = upstream->id;
    conn->opened_at = upstream->opened_at;
    conn->parent_id = upstream->parent_id;
    conn->address = upstream->address;
    upstream->conn = conn;
    upstream->speaks_h2 = true;
    upstream->stream = h2_origin_add_slot(conn->h2, client->wake, client->owner);
    if (upstream->stream)
        upstream->stream->meter = meter;
    return upstream->stream;
}

static enum upstream_status step(struct upstream_conn *upstream, const struct http_request *request,
                                 struct error *error)
{
    const struct downstream *client = upstream->client;
    const struct parent *parent = &client->enforcer->parent;
    enum io result;
    SSL *ssl;

    switch (upstream->state) {
    case UPSTREAM_DIAL:
        return dial(upstream, error);
    case UPSTREAM_CONNECTED:
        if (!upstream->parent_id)
            return secure_origin(upstream, request, error);
        if (!parent->is_tls)
            return ask_parent(upstream, request, error);
        ssl = tls_keys_connect(client->keys, &parent->host, false, error);
        if (!ssl || !tls_layer_push(upstream->stream, ssl, error))
            return fail_at_parent(error);
        return begin_handshake(upstream, UPSTREAM_PARENT_TLS, request, error);
    case UPSTREAM_PARENT_TLS:
        result = tls_layer_handshake(upstream->stream, client->has_expired, error);
        if (result == IO_BLOCKED)
            return UPSTREAM_WAIT;
        return result == IO_MOVED ? ask_parent(upstream, request, error) : fail_at_parent(error);
    case UPSTREAM_PARENT_REPLY:
        return read_parent_reply(upstream, error);
    case UPSTREAM_REACHED:
        return secure_origin(upstream, request, error);
    case UPSTREAM_ORIGIN_TLS:
        break;
    }
    result = tls_layer_handshake(upstream->stream, client->has_expired, error);
    if (result != IO_MOVED)
        return result == IO_BLOCKED ? UPSTREAM_WAIT : UPSTREAM_FAILED;
    if (!tls_layer_chose_h2(upstream->stream) || start_h2(upstream))
        return UPSTREAM_READY;
    error_set(error, "out of memory");
    return UPSTREAM_FAILED;
}

enum upstream_status upstream_step(struct upstream_conn *upstream,
                                   const struct http_request *request, struct error *error)
{
    enum upstream_status status = step(upstream, request, error);

    if (status == UPSTREAM_FAILED)
        end_dial(upstream, POOL_DIAL_FAILED);
    else if (status == UPSTREAM_READY)
        end_dial(upstream, upstream->speaks_h2 ? POOL_DIAL_HTTP2 : POOL_DIAL_HTTP1);
    return status;
}

#include "proxy/records.h"

#include "base/clock.h"
#include "proxy/exchange.h"
#include "proxy/identity.h"

enum {
    LOGGED_PATH_MAX = 4096,
    SHORT_TEXT_MAX = 64,
    ESCAPED_BYTE_MAX = 6,
};

static void add_client(const struct session *session, struct buffer *record)
{
    if (!session->who) {
        enforcer_add_client(session->proxy->enforcer, record, &session->client_address);
        return;
    }
    json_add_string(record, "client", session->who->name);
    if (session->who->role[0])
        json_add_string(record, "role", session->who->role);
}

static void add_target(struct buffer *record, const struct verdict *verdict)
{
    if (verdict->host)
        json_add_string(record, "host", host_format(verdict->host, 0).text);
    if (verdict->port)
        json_add_number(record, "port", verdict->port);
}

static void add_connect(const struct session *session, struct buffer *record, uint64_t conn,
                        const struct verdict *verdict)
{
    static const char *const vias[] = {[VIA_TRANSPARENT] = "transparent",
                                       [VIA_CONNECT] = "connect",
                                       [VIA_HTTP] = "http",
                                       [VIA_SOCKS5] = "socks5"};

    json_add_number(record, "conn", conn);
    json_add_string(record, "via", vias[session->via]);
    json_add_string(record, "protocol", protocol_name(session->protocol));
    if (session->is_inspected)
        json_add_bool(record, "inspected", true);
    add_target(record, verdict);
    add_client(session, record);
    if (session->who)
        json_add_string(record, "source", address_format(&session->client_address).text);
    record_add_verdict(record, verdict);
}

/* A path is cut short for a client with no token, and as the log nears its limit. */
static void begin_request(const struct session *session, uint64_t conn,
                          const struct verdict *verdict)
{
    struct audit_log *log = &session->proxy->enforcer->log;
    uint64_t room = MIN(audit_room(log, AUDIT_TRAFFIC) / ESCAPED_BYTE_MAX, LOGGED_PATH_MAX);
    struct buffer *record = audit_begin(log, "request");
    const struct http_request *request = &session->exchange->request;
    struct cursor path = http_request_bare_path(request);
    bool is_unauthenticated = session->proxy->identities.are_needed && !session->who;

    json_add_number(record, "conn", conn);
    json_add_text(record, "method", request->method);
    add_target(record, verdict);
    json_add_text(
        record, "path",
        cursor_take_up_to(&path, is_unauthenticated ? SHORT_TEXT_MAX : MAX(room, SHORT_TEXT_MAX)));
    if (!cursor_at_end(&path))
        json_add_bool(record, "truncated", true);
    add_client(session, record);
    record_add_verdict(record, verdict);
}

static struct counters *counters_of(const struct session *session)
{
    return &session->proxy->enforcer->shared->counters;
}

void record_request(struct session *session, const struct verdict *verdict)
{
    if (!session->exchange)
        return;
    counters_add(counters_of(session), COUNTED_REQUEST, verdict);
    begin_request(session, session->conn, verdict);
    audit_end(&session->proxy->enforcer->log);
}

void record_refusal(struct session *session, const struct verdict *verdict)
{
    struct enforcer *enforcer = session->proxy->enforcer;
    struct buffer *record =
        enforcer_begin_denial(enforcer, "connect", session->who, identity_source(session), verdict);
    bool has_request = session->exchange && !session->exchange->is_under_way;
    uint64_t conn;

    counters_add(counters_of(session), COUNTED_CONNECT, verdict);
    if (has_request)
        counters_add(counters_of(session), COUNTED_REQUEST, verdict);
    if (!record)
        return;
    conn = ++enforcer->shared->totals.last_conn;
    add_connect(session, record, conn, verdict);
    if (verdict->address)
        json_add_string(record, "address", address_format(verdict->address).text);
    if (verdict->why)
        json_add_string(record, "detail", verdict->why);
    enforcer_end_denial(enforcer);
    if (has_request) {
        begin_request(session, conn, verdict);
        enforcer_end_denial(enforcer);
    }
}

void record_lookup(struct session *session, const struct host *host)
{
    struct audit_log *log = &session->proxy->enforcer->log;
    struct buffer *record = audit_begin(log, "lookup");

    json_add_string(record, "host", host->name.text);
    add_client(session, record);
    audit_end(log);
}

/* Through a parent, the addresses are the parent's own. */
void record_opening(struct session *session, const struct verdict *verdict,
                    const struct answer *answer)
{
    struct enforcer *enforcer = session->proxy->enforcer;
    struct buffer *record = audit_begin(&enforcer->log, "connect");

    session->conn = ++enforcer->shared->totals.last_conn;
    session->opened_at = clock_now();
    enforcer->shared->totals.connections++;
    counters_add(counters_of(session), COUNTED_CONNECT, verdict);
    add_connect(session, record, session->conn, verdict);
    record_add_answers(record, answer->addresses, session->parent_id ? 0 : answer->count);
    if (session->parent_id)
        json_add_string(record, "parent",
                        host_format(&enforcer->parent.host, enforcer->parent.port).text);
    if (answer->count == 0 && !session->is_resolving)
        json_add_string(record, "error", answer_failure(answer));
    audit_end(&enforcer->log);
    audit_owe(&enforcer->log);
    record_request(session, verdict);
    enforcer_explain(enforcer, verdict, NULL);
}

void record_second_thought(struct session *session, const struct verdict *verdict)
{
    struct enforcer *enforcer = session->proxy->enforcer;

    add_connect(session, audit_begin(&enforcer->log, "connect"), session->conn, verdict);
    audit_end(&enforcer->log);
    enforcer_explain(enforcer, verdict, NULL);
}

void record_closing(struct session *session, const char *error)
{
    struct enforcer *enforcer = session->proxy->enforcer;
    struct buffer *record = audit_begin(&enforcer->log, "close");
    const struct stream *origin = session->origin;
    uint64_t sent = origin ? origin->sent : 0, received = origin ? origin->received : 0;
    uint64_t duration = clock_now() - session->opened_at;
    struct cursor words = cursor_from_string(error ?: "");

    audit_repay(&enforcer->log);
    if (audit_is_full(&enforcer->log))
        words = cursor_take_up_to(&words, SHORT_TEXT_MAX); /* to fit in AUDIT_OWED_MAX */
    json_add_number(record, "conn", session->conn);
    add_client(session, record);
    if (session->has_origin_address)
        json_add_string(record, "address", address_format(&session->origin_address).text);
    json_add_number(record, "bytes_out", sent);
    json_add_number(record, "bytes_in", received);
    json_add_number(record, "duration_ms", duration);
    if (error)
        json_add_text(record, "error", words);
    audit_end(&enforcer->log);
    enforcer->shared->totals.bytes_out += sent;
    enforcer->shared->totals.bytes_in += received;
    counters_of(session)->errors += error != NULL;
    histogram_add(&counters_of(session)->durations, duration);
}

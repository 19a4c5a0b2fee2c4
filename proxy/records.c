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
        checkpoint_add_client(session->proxy->checkpoint, record, &session->client_address);
        return;
    }
    json_add_string(record, "client", session->who->name);
    if (session->who->role[0])
        json_add_string(record, "role", session->who->role);
}

static void add_target(struct buffer *record, const struct denial *verdict)
{
    if (verdict->host)
        json_add_string(record, "host", host_format(verdict->host, 0).text);
    if (verdict->port)
        json_add_number(record, "port", verdict->port);
}

static void add_connect(const struct session *session, struct buffer *record, uint64_t conn,
                        const struct denial *verdict)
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
    record_add_verdict(record, &verdict->decision);
}

/* A path is cut short for a client with no token, and as the log nears its limit. */
static void begin_request(const struct session *session, uint64_t conn,
                          const struct denial *verdict)
{
    struct audit_log *log = &session->proxy->checkpoint->log;
    uint64_t room = MIN(audit_room(log, AUDIT_TRAFFIC) / ESCAPED_BYTE_MAX, LOGGED_PATH_MAX);
    struct buffer *record = audit_begin(log, "request");
    const struct http_request *request = &session->exchange->request;
    struct cursor path = http_request_bare_path(request);
    bool is_stranger = session->proxy->identities.are_needed && !session->who;

    json_add_number(record, "conn", conn);
    json_add_text(record, "method", request->method);
    add_target(record, verdict);
    json_add_text(
        record, "path",
        cursor_take_up_to(&path, is_stranger ? SHORT_TEXT_MAX : MAX(room, SHORT_TEXT_MAX)));
    if (!cursor_at_end(&path))
        json_add_bool(record, "truncated", true);
    add_client(session, record);
    record_add_verdict(record, &verdict->decision);
}

static struct measures *measures_of(const struct session *session)
{
    return &session->proxy->checkpoint->ledger->measures;
}

void record_request(struct session *session, const struct denial *verdict)
{
    if (!session->exchange)
        return;
    measures_count(measures_of(session), MEASURED_REQUEST, &verdict->decision);
    begin_request(session, session->conn, verdict);
    audit_end(&session->proxy->checkpoint->log);
}

void record_refusal(struct session *session, const struct denial *denial)
{
    struct checkpoint *checkpoint = session->proxy->checkpoint;
    struct buffer *record = checkpoint_begin_denial(checkpoint, "connect", session->who,
                                                    identity_source(session), denial);
    bool has_request = session->exchange && !session->exchange->is_under_way;
    uint64_t conn;

    measures_count(measures_of(session), MEASURED_CONNECT, &denial->decision);
    if (has_request)
        measures_count(measures_of(session), MEASURED_REQUEST, &denial->decision);
    if (!record)
        return;
    conn = ++checkpoint->ledger->totals.last_conn;
    add_connect(session, record, conn, denial);
    if (denial->address)
        json_add_string(record, "address", address_format(denial->address).text);
    if (denial->why)
        json_add_string(record, "detail", denial->why);
    checkpoint_end_denial(checkpoint);
    if (has_request) {
        begin_request(session, conn, denial);
        checkpoint_end_denial(checkpoint);
    }
}

void record_lookup(struct session *session, const struct host *host)
{
    struct audit_log *log = &session->proxy->checkpoint->log;
    struct buffer *record = audit_begin(log, "lookup");

    json_add_string(record, "host", host->name.text);
    add_client(session, record);
    audit_end(log);
}

/* Through a parent, the addresses are the parent's own. */
void record_opening(struct session *session, const struct denial *verdict,
                    const struct answer *answer)
{
    struct checkpoint *checkpoint = session->proxy->checkpoint;
    struct buffer *record = audit_begin(&checkpoint->log, "connect");

    session->conn = ++checkpoint->ledger->totals.last_conn;
    session->opened_at = clock_now();
    checkpoint->ledger->totals.connections++;
    measures_count(measures_of(session), MEASURED_CONNECT, &verdict->decision);
    add_connect(session, record, session->conn, verdict);
    record_add_answers(record, answer->addresses, session->route ? 0 : answer->count);
    if (session->route)
        json_add_string(record, "parent",
                        host_format(&checkpoint->parent.host, checkpoint->parent.port).text);
    if (answer->count == 0 && !session->is_resolving)
        json_add_string(record, "error", answer_failure(answer));
    audit_end(&checkpoint->log);
    audit_owe(&checkpoint->log);
    record_request(session, verdict);
    checkpoint_explain_excused(checkpoint, verdict);
}

void record_second_thought(struct session *session, const struct denial *verdict)
{
    struct checkpoint *checkpoint = session->proxy->checkpoint;

    add_connect(session, audit_begin(&checkpoint->log, "connect"), session->conn, verdict);
    audit_end(&checkpoint->log);
    checkpoint_explain_excused(checkpoint, verdict);
}

void record_closing(struct session *session, const char *error)
{
    struct checkpoint *checkpoint = session->proxy->checkpoint;
    struct buffer *record = audit_begin(&checkpoint->log, "close");
    const struct stream *origin = session->origin;
    uint64_t sent = origin ? origin->sent : 0, received = origin ? origin->received : 0;
    uint64_t duration = clock_now() - session->opened_at;
    struct cursor words = cursor_from_string(error ?: "");

    audit_repay(&checkpoint->log);
    if (audit_is_full(&checkpoint->log))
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
    audit_end(&checkpoint->log);
    checkpoint->ledger->totals.bytes_out += sent;
    checkpoint->ledger->totals.bytes_in += received;
    measures_of(session)->errors += error != NULL;
    histogram_add(&measures_of(session)->durations, duration);
}

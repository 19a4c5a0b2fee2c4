#include "proxy/passage.h"

#include <errno.h>
#include <stdio.h>

#include "base/clock.h"
#include "proxy/dialer.h"
#include "proxy/exchange.h"
#include "proxy/request_check.h"

enum {
    LOGGED_PATH_MAX = 4096
};

static const char established[] = "HTTP/1.1 200 Connection established\r\n\r\n";
static const struct address loopbacks[] = {ADDRESS_LOOPBACK_V4, ADDRESS_LOOPBACK_V6};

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
    static const char *const vias[] = {
        [VIA_TRANSPARENT] = "transparent", [VIA_CONNECT] = "connect", [VIA_HTTP] = "http"};

    json_add_number(record, "conn", conn);
    json_add_string(record, "via", vias[session->via]);
    json_add_string(record, "protocol", protocol_name(session->protocol));
    if (session->is_inspected)
        json_add_bool(record, "inspected", true);
    add_target(record, verdict);
    checkpoint_add_client(session->proxy->checkpoint, record, &session->client_address);
    record_add_verdict(record, &verdict->decision);
}

static void add_request(const struct session *session, struct buffer *record, uint64_t conn,
                        const struct denial *verdict)
{
    const struct http_request *request = &session->exchange->request;
    struct cursor path = http_request_bare_path(request);

    json_add_number(record, "conn", conn);
    json_add_text(record, "method", request->method);
    add_target(record, verdict);
    json_add_text(record, "path", cursor_take_up_to(&path, LOGGED_PATH_MAX));
    if (!cursor_at_end(&path))
        json_add_bool(record, "truncated", true);
    checkpoint_add_client(session->proxy->checkpoint, record, &session->client_address);
    record_add_verdict(record, &verdict->decision);
}

void passage_record_denial(struct session *session, const struct denial *denial)
{
    struct checkpoint *checkpoint = session->proxy->checkpoint;
    struct buffer *record;
    uint64_t conn;

    passage_close(session, NULL);
    record = checkpoint_begin_denial(checkpoint, "connect", denial);
    if (!record)
        return;
    conn = ++checkpoint->ledger->totals.last_conn;
    add_connect(session, record, conn, denial);
    if (denial->address)
        json_add_string(record, "address", address_format(denial->address).text);
    if (denial->why)
        json_add_string(record, "detail", denial->why);
    audit_end(&checkpoint->log);
    if (session->exchange && !session->exchange->is_under_way) {
        add_request(session, audit_begin(&checkpoint->log, "request"), conn, denial);
        audit_end(&checkpoint->log);
    }
}

static void record_request(struct session *session, const struct denial *verdict)
{
    struct audit_log *log = &session->proxy->checkpoint->log;

    if (session->exchange) {
        add_request(session, audit_begin(log, "request"), session->conn, verdict);
        audit_end(log);
    }
}

/* The `connect` record may come much later, or be a denial that is folded away. */
static void record_lookup(struct session *session, const struct host *host)
{
    struct checkpoint *checkpoint = session->proxy->checkpoint;
    struct buffer *record = audit_begin(&checkpoint->log, "lookup");

    json_add_string(record, "host", host->name.text);
    checkpoint_add_client(checkpoint, record, &session->client_address);
    audit_end(&checkpoint->log);
}

static void open_passage(struct session *session, const struct denial *verdict,
                         const struct answer *answer)
{
    struct checkpoint *checkpoint = session->proxy->checkpoint;
    struct buffer *record = audit_begin(&checkpoint->log, "connect");

    session->conn = ++checkpoint->ledger->totals.last_conn;
    session->opened_at = clock_now();
    checkpoint->ledger->totals.connections++;
    add_connect(session, record, session->conn, verdict);
    record_add_answers(record, answer->addresses, answer->count);
    if (answer->count == 0 && !session->is_resolving)
        json_add_string(record, "error", answer_failure(answer));
    audit_end(&checkpoint->log);
    record_request(session, verdict);
    checkpoint_explain_excused(checkpoint, verdict);
}

void passage_close(struct session *session, const char *error)
{
    struct checkpoint *checkpoint = session->proxy->checkpoint;
    struct stream *origin = session->origin;
    uint64_t sent = origin ? origin->sent : 0, received = origin ? origin->received : 0;
    struct buffer *record;

    if (!session->conn)
        return;
    record = audit_begin(&checkpoint->log, "close");
    json_add_number(record, "conn", session->conn);
    if (session->has_origin_address)
        json_add_string(record, "address", address_format(&session->origin_address).text);
    json_add_number(record, "bytes_out", sent);
    json_add_number(record, "bytes_in", received);
    json_add_number(record, "duration_ms", clock_now() - session->opened_at);
    if (error)
        json_add_string(record, "error", error);
    audit_end(&checkpoint->log);
    checkpoint->ledger->totals.bytes_out += sent;
    checkpoint->ledger->totals.bytes_in += received;

    if (origin)
        stream_close(origin);
    free(STEAL(session->origin));
    dialer_free(STEAL(session->dialer));
    session->conn = 0;
    session->has_origin_address = session->origin_speaks_h2 = false;
}

/* A tcp rule takes any protocol. A CONNECT has not spoken yet, and is held to its rule's. */
static struct denial decide(struct session *session)
{
    struct denial verdict = {.host = &session->host, .port = session->port};
    struct decision *decision = &verdict.decision;

    *decision = checkpoint_decide(session->proxy->checkpoint, &session->host, session->port,
                                  session->is_approved);
    session->is_approved = decision->is_approved;
    if (session->via == VIA_CONNECT && !session->in_tunnel)
        session->protocol = decision->reason ? protocol_default(session->port) : decision->protocol;
    if (!decision->reason && decision->protocol != PROTOCOL_TCP &&
        decision->protocol != session->protocol)
        decision->reason = REASON_PROTOCOL;
    if (!decision->reason && session->exchange && !session->exchange->is_under_way)
        request_check(session, &verdict);
    return verdict;
}

/* With no room to keep its account, a budget is as good as spent. */
static struct meter find_meter(const struct session *session, const struct decision *decision)
{
    static uint64_t overflow;
    uint64_t *spent;

    if (!decision->budget)
        return (struct meter){0};
    spent = uploads_account(&session->proxy->checkpoint->ledger->uploads, decision->budget, 0);
    return (struct meter){.spent = spent ?: &overflow,
                          .most = spent ? decision->budget->upload : 0};
}

/* What plainly cannot fit is refused before any of it is sent. */
static void check_budget(const struct session *session, struct decision *decision)
{
    struct meter meter = find_meter(session, decision);
    const struct exchange *exchange = session->exchange;
    uint64_t length =
        exchange && exchange->request.has_length ? exchange->request.body.remaining : 0;

    if (!meter.spent || *meter.spent + length < meter.most)
        return;
    if (session->proxy->checkpoint->policy->mode == MODE_OBSERVE)
        decision->excused = decision->excused ?: REASON_UPLOAD_BUDGET;
    else
        decision->reason = REASON_UPLOAD_BUDGET;
}

enum step passage_overdraw(struct session *session)
{
    struct checkpoint *checkpoint = session->proxy->checkpoint;
    struct denial verdict = decide(session);

    verdict.why = NULL;
    if (checkpoint->policy->mode == MODE_OBSERVE) {
        verdict.decision.excused = REASON_UPLOAD_BUDGET;
        add_connect(session, audit_begin(&checkpoint->log, "connect"), session->conn, &verdict);
        audit_end(&checkpoint->log);
        checkpoint_explain_excused(checkpoint, &verdict);
        session->origin->meter.most = UINT64_MAX;
        session->origin->meter.is_overdrawn = false;
        return session_enter_once_logged(session, session->state);
    }
    verdict.decision.reason = REASON_UPLOAD_BUDGET;
    stream_abort(session->origin);
    passage_close(session, "its upload budget is spent");
    return session_deny(session, &verdict);
}

/* Returns PASSAGE_ALLOWED unless an address rule would lift the limits on a name. */
static enum passage check_owner(struct session *session, struct denial *verdict,
                                struct waiter *waiter, struct host *owner)
{
    enum passage result;

    if (verdict->decision.reason || verdict->decision.rule->kind != RULE_ADDRESS)
        return PASSAGE_ALLOWED;
    result = checkpoint_find_restricted(session->proxy->checkpoint,
                                        &(struct endpoint){session->host.address, session->port},
                                        waiter, owner);
    if (result == PASSAGE_PENDING && waiter_is_first(waiter))
        record_lookup(session, owner);
    if (result == PASSAGE_DENIED) {
        verdict->decision.reason = REASON_NO_NAME;
        verdict->why = "that address belongs to a host whose rules are stricter";
        verdict->remedy = "connect by that host's name";
    }
    return result;
}

void passage_abandon(struct session *session)
{
    /* The kernel goes on delivering after a close, but not after a reset. */
    bool is_whole = session->origin && session->origin->is_shut;

    if (session->is_held) {
        struct denial verdict = decide(session);

        verdict.why = "nobody approved it";
        passage_record_denial(session, &verdict);
        checkpoint_explain(session->proxy->checkpoint, &verdict, NULL);
    }
    if (session->is_resolving) {
        struct denial verdict = decide(session);

        open_passage(session, &verdict, &(struct answer){0});
    }
    if (session->conn && !is_whole)
        session_abort(session, "the gate closed it");
    passage_close(session, NULL);
}

static bool is_local(const struct checkpoint *checkpoint, const struct address *address)
{
    for (size_t i = 0; i < checkpoint->own.count; i++)
        if (address_equal(address, &checkpoint->own.items[i]))
            return true;
    return address_equal(address, &loopbacks[0]) || address_equal(address, &loopbacks[1]);
}

static bool leads_back_here(const struct session *session, const struct answer *answer)
{
    const struct proxy *proxy = session->proxy;

    for (size_t i = 0; i < proxy->own_port_count; i++)
        for (size_t j = 0; proxy->own_ports[i] == session->port && j < answer->count; j++)
            if (is_local(proxy->checkpoint, &answer->addresses[j]))
                return true;
    return false;
}

static void on_woken(struct waiter *waiter)
{
    session_run(CONTAINER_OF(waiter, struct session, waiter));
}

static enum passage find_addresses(struct session *session, struct denial *verdict,
                                   struct answer *answer)
{
    enum passage result = PASSAGE_ALLOWED;

    if (verdict->decision.rule->kind == RULE_LOCALHOST) {
        memcpy(answer->addresses, loopbacks, sizeof(loopbacks));
        answer->count = ARRAY_SIZE(loopbacks);
    } else if (session->host.is_address) {
        answer->addresses[0] = session->host.address;
        answer->count = 1;
    } else {
        result = checkpoint_resolve(session->proxy->checkpoint, verdict, &session->waiter, answer);
    }
    if (result == PASSAGE_ALLOWED && leads_back_here(session, answer)) {
        verdict->decision = (struct decision){.reason = REASON_PRIVATE_ADDRESS};
        verdict->why = "that is one of fwctl's own listeners";
        return PASSAGE_DENIED;
    }
    return result;
}

static bool must_decrypt(const struct session *session, const struct decision *decision)
{
    return decision->inspects && session->protocol == PROTOCOL_TLS && !session->is_inspected;
}

/* Nothing is dialled until what comes through the tunnel has been checked too. */
static enum step open_tunnel(struct session *session)
{
    buffer_append_string(&session->client.out, established);
    stream_flush(&session->client);
    session->in_tunnel = true;
    session->state = session->protocol == PROTOCOL_TLS ? SESSION_HELLO : SESSION_REQUEST;
    session_set_timer(session, SESSION_HEAD_TIMEOUT_MS);
    return STEP_AGAIN;
}

/* It keeps nothing from one call to the next, so a policy that changes meanwhile applies in full.
 */
enum step passage_admit(struct session *session)
{
    struct denial verdict = decide(session);
    const struct address *preferred = session->via == VIA_TRANSPARENT
                                          ? &session->destination.address
                                      : session->host.is_address ? &session->host.address
                                                                 : NULL;
    struct answer answer;
    enum passage result;
    struct host owner;

    session->is_resolving = false;
    session->waiter.wake = on_woken;
    if (session->is_held && verdict.decision.reason &&
        verdict.decision.reason != REASON_DENY_RULE && verdict.decision.reason != REASON_PROTOCOL)
        verdict.why = "it was not approved";
    session->is_held =
        verdict.decision.may_ask && checkpoint_hold(session->proxy->checkpoint, &session->host,
                                                    session->port, &session->waiter);
    if (session->is_held)
        return STEP_WAIT;
    result = check_owner(session, &verdict, &session->waiter, &owner);
    if (result == PASSAGE_PENDING)
        return STEP_WAIT;
    if (result == PASSAGE_DENIED &&
        policy_decide(session->proxy->checkpoint->policy, &owner, session->port).protocol ==
            PROTOCOL_TCP) {
        session->host = owner; /* raw TCP has no way to give the name itself */
        return STEP_AGAIN;
    }
    if (!verdict.decision.reason && !must_decrypt(session, &verdict.decision))
        check_budget(session, &verdict.decision);
    if (verdict.decision.reason || !checkpoint_is_open(session->proxy->checkpoint, &verdict))
        return session_deny(session, &verdict);
    if (must_decrypt(session, &verdict.decision) &&
        (session->via != VIA_CONNECT || session->in_tunnel))
        return inspect_begin(session);
    if (session->origin) {
        record_request(session, &verdict);
        checkpoint_explain_excused(session->proxy->checkpoint, &verdict);
        return session_enter_once_logged(session, SESSION_EXCHANGE);
    }
    result = find_addresses(session, &verdict, &answer);
    session->is_resolving = result == PASSAGE_PENDING;
    if (result == PASSAGE_DENIED)
        return session_deny(session, &verdict);
    if (result == PASSAGE_PENDING) {
        if (waiter_is_first(&session->waiter))
            record_lookup(session, &session->host);
        return STEP_WAIT;
    }
    if (answer.count > 0 && session->via == VIA_CONNECT && !session->in_tunnel &&
        session->protocol != PROTOCOL_TCP)
        return open_tunnel(session);

    open_passage(session, &verdict, &answer);
    if (answer.count == 0)
        return session_fail(session, answer_failure(&answer));
    session->dialer = dialer_new(session->proxy->base, answer.addresses, answer.count, preferred,
                                 session->port, session_run, session);
    return session->dialer ? session_enter_once_logged(session, SESSION_DIAL)
                           : session_fail(session, "out of memory");
}

bool passage_holds(struct session *session)
{
    struct checkpoint *checkpoint = session->proxy->checkpoint;
    struct denial verdict = decide(session);
    struct host owner;

    if (!verdict.decision.reason && must_decrypt(session, &verdict.decision)) {
        session_abort(session, "the policy now has it inspected");
        return false;
    }
    check_owner(session, &verdict, NULL, &owner);
    if (!verdict.decision.reason && !session->host.is_address &&
        verdict.decision.rule->kind != RULE_LOCALHOST) {
        verdict.address = &session->origin_address;
        verdict.decision = policy_vet(checkpoint->policy, &checkpoint->own, &verdict.decision,
                                      verdict.address, session->port);
    }
    if (!verdict.decision.reason) {
        session->origin->meter = find_meter(session, &verdict.decision);
        return true;
    }
    checkpoint_explain(checkpoint, &verdict, NULL);
    session_abort(session, "the policy no longer allows it");
    return false;
}

enum step passage_dial(struct session *session)
{
    enum dial result = dialer_step(session->dialer, &session->origin, &session->origin_address);

    if (result == DIAL_PENDING)
        return STEP_WAIT;
    session->has_origin_address = true;
    if (result == DIAL_FAILED)
        return session_fail(session, strerror(errno));
    dialer_free(STEAL(session->dialer));
    if (session->via == VIA_CONNECT && !session->in_tunnel) {
        buffer_append_string(&session->client.out, established);
        session->in_tunnel = true;
    }
    if (!passage_holds(session))
        return STEP_END;
    if (session->is_inspected)
        return inspect_secure_origin(session);
    return session_enter(session, session->exchange ? SESSION_EXCHANGE : SESSION_RELAY);
}

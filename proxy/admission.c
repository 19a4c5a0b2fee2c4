#include "proxy/admission.h"

#include <errno.h>

#include "base/clock.h"
#include "proxy/identity.h"
#include "proxy/io/dialer.h"
#include "proxy/parent.h"
#include "proxy/records.h"
#include "proxy/verdict.h"

static const struct address loopbacks[] = {ADDRESS_LOOPBACK_V4, ADDRESS_LOOPBACK_V6};

void admission_record_denial(struct session *session, const struct verdict *verdict)
{
    upstream_close(session, NULL);
    record_refusal(session, verdict);
}

void upstream_close(struct session *session, const char *error)
{
    if (!session->conn)
        return;
    record_closing(session, error);
    if (session->origin)
        stream_close(session->origin);
    free(STEAL(session->origin));
    dialer_free(STEAL(session->dialer));
    session->conn = 0;
    session->has_origin_address = session->origin_speaks_h2 = session->is_forwarded = false;
}

enum step upstream_overdraw(struct session *session)
{
    struct verdict verdict = verdict_reach(session);

    verdict.why = NULL;
    if (session->proxy->enforcer->policy->mode == MODE_OBSERVE) {
        if (!enforcer_is_open(session->proxy->enforcer, &verdict)) {
            stream_abort(session->origin);
            return session_deny(session, &verdict);
        }
        verdict.decision.would_deny = REASON_UPLOAD_BUDGET;
        record_second_thought(session, &verdict);
        session->origin->meter.most = UINT64_MAX;
        session->origin->meter.is_overdrawn = false;
        return session_enter_once_logged(session, session->state);
    }
    verdict.decision.reason = REASON_UPLOAD_BUDGET;
    stream_abort(session->origin);
    upstream_close(session, "its upload budget is spent");
    return session_deny(session, &verdict);
}

void upstream_abandon(struct session *session)
{
    /* The kernel goes on delivering after a close, but not after a reset. */
    bool is_whole = session->origin && session->origin->is_shut;

    if (session->is_held) {
        struct verdict verdict = verdict_reach(session);

        verdict.why = "nobody approved it";
        admission_record_denial(session, &verdict);
        enforcer_explain(session->proxy->enforcer, &verdict, NULL);
    }
    /* In a full log, the `lookup` record has to do. */
    if (session->is_resolving && !audit_is_full(&session->proxy->enforcer->log)) {
        struct verdict verdict = verdict_reach(session);

        record_opening(session, &verdict, &(struct answer){0});
    }
    if (session->conn && !is_whole)
        session_abort(session, "the gate closed it");
    upstream_close(session, NULL);
}

static bool is_local(const struct enforcer *enforcer, const struct address *address)
{
    for (size_t i = 0; i < enforcer->own.count; i++)
        if (address_equal(address, &enforcer->own.items[i]))
            return true;
    return address_equal(address, &loopbacks[0]) || address_equal(address, &loopbacks[1]);
}

static uint16_t port_to_dial(const struct session *session)
{
    return session->parent_id ? session->proxy->enforcer->parent.port : session->port;
}

static bool leads_back_here(const struct session *session, const struct answer *answer)
{
    const struct proxy *proxy = session->proxy;

    for (size_t i = 0; i < proxy->own_port_count; i++)
        for (size_t j = 0; proxy->own_ports[i] == port_to_dial(session) && j < answer->count; j++)
            if (is_local(proxy->enforcer, &answer->addresses[j]))
                return true;
    return false;
}

/* The user chose the parent, so its addresses are not vetted. */
static enum admission look_up(struct session *session, struct verdict *verdict,
                              struct answer *answer)
{
    struct enforcer *enforcer = session->proxy->enforcer;
    const struct host *host = session->parent_id ? &enforcer->parent.host : &session->host;
    bool is_known;

    if (!session->host.is_address && !enforcer_charge(enforcer, session->who, verdict))
        return ADMISSION_DENIED;
    if (verdict->decision.rule->kind == RULE_LOCALHOST ||
        (session->parent_id && !host->is_address && strcmp(host->name.text, "localhost") == 0)) {
        memcpy(answer->addresses, loopbacks, sizeof(loopbacks));
        answer->count = ARRAY_SIZE(loopbacks);
        return ADMISSION_ALLOWED;
    }
    if (host->is_address) {
        answer->addresses[0] = host->address;
        answer->count = 1;
        return ADMISSION_ALLOWED;
    }
    if (!session->parent_id)
        return enforcer_resolve(enforcer, session->who, identity_source(session), verdict,
                                &session->waiter, answer);
    is_known = resolver_lookup(enforcer->resolver, &host->name, !strchr(host->name.text, '.'), 0,
                               &session->waiter, answer);
    return is_known ? ADMISSION_ALLOWED : ADMISSION_PENDING;
}

static enum step fail_to_reach(struct session *session, const char *cause)
{
    struct error error;

    error_set(&error, "%s%s", session->parent_id ? "the parent proxy: " : "", cause);
    return session_fail(session, error.message);
}

static enum step wait_for_lookup(struct session *session, const struct host *host)
{
    if (waiter_is_first(&session->waiter))
        record_lookup(session, host);
    return STEP_WAIT;
}

/* Nothing is dialled until what comes through the tunnel has been checked too. */
static enum step open_tunnel(struct session *session, enum session_state next)
{
    session_grant_tunnel(session);
    stream_flush(&session->client);
    return session_enter_timed(session, next);
}

static enum step resolve_and_dial(struct session *session, struct verdict *verdict)
{
    struct answer answer;
    enum admission result;

    session->parent_id = parent_id(session, &verdict->decision);
    result = look_up(session, verdict, &answer);
    session->is_resolving = result == ADMISSION_PENDING;
    if (result == ADMISSION_PENDING)
        return wait_for_lookup(session, session->parent_id ? &session->proxy->enforcer->parent.host
                                                           : &session->host);
    if (result == ADMISSION_ALLOWED && leads_back_here(session, &answer)) {
        verdict->decision = (struct decision){.reason = REASON_PRIVATE_ADDRESS};
        verdict->why = session->parent_id ? "the parent proxy is one of fwctl's own listeners"
                                          : "that is one of fwctl's own listeners";
    }
    if (result == ADMISSION_DENIED || verdict->decision.reason)
        return session_deny(session, verdict);
    if (answer.count > 0 && session_awaits_tunnel(session) && session->protocol != PROTOCOL_TCP)
        return open_tunnel(session,
                           session->protocol == PROTOCOL_TLS ? SESSION_HELLO : SESSION_REQUEST);
    if (session_awaits_tunnel(session) && peek_is_needed(session, &verdict->decision))
        return open_tunnel(session, SESSION_PEEK);

    record_opening(session, verdict, &answer);
    if (answer.count == 0)
        return fail_to_reach(session, answer_failure(&answer));
    session->dialer =
        dialer_new(&session->proxy->poller, answer.addresses, answer.count,
                   &session->destination.address, port_to_dial(session), session_run, session);
    if (!session->dialer)
        return session_fail(session, "out of memory");
    if (session->parent_id || buffer_length(&session->client.in) > 0)
        dialer_speak_first(session->dialer);
    return session_enter_once_logged(session, SESSION_DIAL);
}

static bool hold_for_approval(struct session *session, struct verdict *verdict)
{
    enum reason reason = verdict->decision.reason;

    if (session->is_held && (reason == REASON_NOT_ALLOWED || reason == REASON_PORT))
        verdict->why = "it was not approved";
    session->is_held =
        verdict->decision.may_ask &&
        enforcer_hold(session->proxy->enforcer, &session->host, session->port, &session->waiter);
    return session->is_held;
}

static void on_woken(struct waiter *waiter)
{
    session_run(CONTAINER_OF(waiter, struct session, waiter));
}

/* It starts afresh at each call, so a policy that changes meanwhile applies in full. */
enum step admission_step(struct session *session)
{
    struct verdict verdict = verdict_reach(session);
    bool needs_decryption = verdict_needs_decryption(session, &verdict.decision);
    enum admission result;
    struct owner owner;

    proxy_remove_pending(session);
    session->is_resolving = false;
    session->waiter.wake = on_woken;
    if (hold_for_approval(session, &verdict))
        return STEP_WAIT;
    if (verdict.decision.reason || !enforcer_is_open(session->proxy->enforcer, &verdict))
        return session_deny(session, &verdict);
    result = verdict_check_owner(session, &verdict, &session->waiter, &owner);
    if (result == ADMISSION_PENDING)
        return wait_for_lookup(session, &owner.host);
    if (result == ADMISSION_DENIED && owner.is_certain &&
        policy_decide(session_policy(session), &owner.host, session->port).protocol ==
            PROTOCOL_TCP) {
        session->host = owner.host; /* raw TCP has no way to give the name itself */
        return STEP_AGAIN;
    }
    if (!verdict.decision.reason && !needs_decryption)
        verdict_check_budget(session, &verdict);
    if (verdict.decision.reason)
        return session_deny(session, &verdict);
    if (needs_decryption && !session_awaits_tunnel(session))
        return inspect_begin(session);
    if (!session->origin)
        return resolve_and_dial(session, &verdict);
    record_request(session, &verdict);
    enforcer_explain_observed(session->proxy->enforcer, &verdict);
    return session_enter_once_logged(session, SESSION_EXCHANGE);
}

static const char *find_change(struct session *session, struct verdict *verdict)
{
    struct enforcer *enforcer = session->proxy->enforcer;
    struct owner owner;

    if (!verdict->decision.reason && verdict_needs_decryption(session, &verdict->decision))
        return "the policy now has it inspected";
    if (!verdict->decision.reason && parent_id(session, &verdict->decision) != session->parent_id)
        return "the parent proxy has changed";
    verdict_check_owner(session, verdict, NULL, &owner);
    if (!verdict->decision.reason && !session->host.is_address && !session->parent_id &&
        verdict->decision.rule->kind != RULE_LOCALHOST) {
        verdict->address = &session->origin_address;
        verdict->decision = policy_vet(session_policy(session), &enforcer->own, &verdict->decision,
                                       verdict->address, session->port);
    }
    if (!verdict->decision.reason)
        return NULL;
    enforcer_explain(enforcer, verdict, NULL);
    return verdict->decision.reason == REASON_UNAUTHENTICATED ? verdict->why
                                                              : "the policy no longer allows it";
}

bool upstream_holds(struct session *session)
{
    struct verdict verdict = verdict_reach(session);
    const char *change = find_change(session, &verdict);

    if (change)
        session_abort(session, change);
    else
        session->origin->meter = verdict_meter(session, &verdict.decision);
    return !change;
}

enum step upstream_dial(struct session *session)
{
    enum dial result = dialer_step(session->dialer, &session->origin, &session->origin_address);

    if (result == DIAL_PENDING)
        return STEP_WAIT;
    session->has_origin_address = true;
    if (result == DIAL_FAILED)
        return fail_to_reach(session, strerror(errno));
    dialer_free(STEAL(session->dialer));
    if (session->has_lasted)
        socket_keep_alive(session->origin->fd);
    histogram_add(&session->proxy->enforcer->shared->counters.dials,
                  clock_now() - session->opened_at);
    if (!upstream_holds(session))
        return STEP_END;
    return session->parent_id ? parent_begin(session) : upstream_arrive(session);
}

enum step upstream_arrive(struct session *session)
{
    if (session_awaits_tunnel(session))
        session_grant_tunnel(session);
    if (session->is_inspected)
        return inspect_secure_origin(session);
    return session_enter(session, session->exchange ? SESSION_EXCHANGE : SESSION_RELAY);
}

#include "proxy/admission.h"

#include <errno.h>

#include "base/clock.h"
#include "proxy/io/dialer.h"
#include "proxy/parent.h"
#include "proxy/records.h"
#include "proxy/attempt.h"

static struct verdict judge(struct session *session, enum attempt_kind kind, struct findings *found)
{
    struct attempt attempt = attempt_describe(session, kind);
    struct verdict verdict = enforcer_decide(session->proxy->enforcer, &attempt, found);

    session->is_approved = verdict.is_approved;
    session->protocol = verdict.protocol;
    return verdict;
}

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
    struct attempt attempt = attempt_describe(session, ATTEMPT_RECHECK);
    struct findings found;
    struct verdict verdict;

    attempt.is_overdrawn = true;
    verdict = enforcer_decide(session->proxy->enforcer, &attempt, &found);
    if (verdict.action == ACTION_ALLOW) {
        record_second_thought(session, &verdict);
        session->origin->meter.most = UINT64_MAX;
        session->origin->meter.is_overdrawn = false;
        return session_enter_once_logged(session, session->state);
    }
    stream_abort(session->origin);
    if (verdict.decision.reason == REASON_UPLOAD_BUDGET)
        upstream_close(session, "its upload budget is spent");
    return session_deny(session, &verdict);
}

void upstream_abandon(struct session *session)
{
    /* The kernel goes on delivering after a close, but not after a reset. */
    bool is_whole = session->origin && session->origin->is_shut;
    struct findings found;

    if (session->is_held) {
        struct verdict verdict = judge(session, ATTEMPT_PREVIEW, &found);

        verdict.why = "nobody approved it";
        admission_record_denial(session, &verdict);
        enforcer_explain(session->proxy->enforcer, &verdict, NULL);
    }
    /* In a full log, the `lookup` record has to do. */
    if (session->is_resolving && !audit_is_full(&session->proxy->enforcer->log)) {
        struct verdict verdict = judge(session, ATTEMPT_PREVIEW, &found);

        record_opening(session, &verdict, &(struct answer){0});
    }
    if (session->conn && !is_whole)
        session_abort(session, "the gate closed it");
    upstream_close(session, NULL);
}

static enum step fail_to_reach(struct session *session, const char *cause)
{
    struct error error;

    error_set(&error, "%s%s", session->parent_id ? "the parent proxy: " : "", cause);
    return session_fail(session, error.message);
}

/* Nothing is dialled until what comes through the tunnel has been checked too. */
static enum step open_tunnel(struct session *session, enum session_state next)
{
    session_grant_tunnel(session);
    stream_flush(&session->client);
    return session_enter_timed(session, next);
}

static enum step dial(struct session *session, const struct verdict *verdict,
                      const struct answer *answer)
{
    uint16_t port = verdict->uses_parent ? session->proxy->enforcer->parent.port : session->port;

    if (answer->count > 0 && session_awaits_tunnel(session) && session->protocol != PROTOCOL_TCP)
        return open_tunnel(session,
                           session->protocol == PROTOCOL_TLS ? SESSION_HELLO : SESSION_REQUEST);
    if (session_awaits_tunnel(session) && peek_is_needed(session, &verdict->decision))
        return open_tunnel(session, SESSION_PEEK);

    record_opening(session, verdict, answer);
    if (answer->count == 0)
        return fail_to_reach(session, answer_failure(answer));
    session->dialer = dialer_new(&session->proxy->poller, answer->addresses, answer->count,
                                 &session->destination.address, port, session_run, session);
    if (!session->dialer)
        return session_fail(session, "out of memory");
    if (session->parent_id || buffer_length(&session->client.in) > 0)
        dialer_speak_first(session->dialer);
    return session_enter_once_logged(session, SESSION_DIAL);
}

static void on_woken(struct waiter *waiter)
{
    session_run(CONTAINER_OF(waiter, struct session, waiter));
}

enum step admission_step(struct session *session)
{
    struct enforcer *enforcer = session->proxy->enforcer;
    bool was_held = session->is_held;
    struct findings found;
    struct verdict verdict;

    proxy_remove_pending(session);
    session->waiter.wake = on_woken;
    verdict = judge(session, session->origin ? ATTEMPT_REQUEST : ATTEMPT_CONNECTION, &found);
    session->is_held = verdict.action == ACTION_ASK &&
                       enforcer_hold(enforcer, &session->host, session->port, &session->waiter);
    /* An address's possible owner is looked up for the check, and not to be dialled. */
    session->is_resolving =
        verdict.action == ACTION_WAIT && !session->origin && (!session->host.is_address || verdict.uses_parent);
    if (!session->origin)
        session->parent_id = parent_id(session, &verdict);
    switch (verdict.action) {
    case ACTION_ALLOW:
        if (!session->origin)
            return dial(session, &verdict, &found.answer);
        record_request(session, &verdict);
        enforcer_explain(enforcer, &verdict, NULL);
        return session_enter_once_logged(session, SESSION_EXCHANGE);
    case ACTION_INSPECT:
        return inspect_begin(session);
    case ACTION_RENAME:
        session->host = found.other;
        return STEP_AGAIN;
    case ACTION_WAIT:
        if (waiter_is_first(&session->waiter))
            record_lookup(session, &found.other);
        return STEP_WAIT;
    default:
        if (session->is_held)
            return STEP_WAIT;
        if (was_held && (verdict.decision.reason == REASON_NOT_ALLOWED ||
                         verdict.decision.reason == REASON_PORT))
            verdict.why = "it was not approved";
        return session_deny(session, &verdict);
    }
}

/* With no room to keep its account, a budget is as good as spent. */
static struct meter meter_for(const struct session *session, const struct rule *budget)
{
    static uint64_t overflow;
    uint64_t *spent;

    if (!budget)
        return (struct meter){0};
    spent = enforcer_uploaded(session->proxy->enforcer, session->who, budget);
    return (struct meter){.spent = spent ?: &overflow, .most = spent ? budget->upload : 0};
}

bool upstream_holds(struct session *session)
{
    struct findings found;
    struct verdict verdict = judge(session, ATTEMPT_RECHECK, &found);

    if (verdict.action == ACTION_INSPECT) {
        session_abort(session, "the policy now has it inspected");
    } else if (verdict.action != ACTION_ALLOW) {
        enforcer_explain(session->proxy->enforcer, &verdict, NULL);
        session_abort(session, verdict.decision.reason == REASON_UNAUTHENTICATED
                                   ? verdict.why
                                   : "the policy no longer allows it");
    } else if (parent_id(session, &verdict) != session->parent_id) {
        session_abort(session, "the parent proxy has changed");
    } else {
        session->origin->meter = meter_for(session, verdict.decision.budget);
        return true;
    }
    return false;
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

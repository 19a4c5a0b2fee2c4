#include "proxy/verdict.h"

#include <stdio.h>

#include "proxy/exchange.h"
#include "proxy/identity.h"
#include "proxy/request_check.h"

/* A tcp rule takes any protocol. A tunnel has not spoken yet, and is held to its rule's. */
struct verdict verdict_reach(struct session *session)
{
    struct verdict verdict = {.host = &session->host, .port = session->port};
    struct decision *decision = &verdict.decision;

    verdict.why = identity_fault(session, session->state == SESSION_ADMIT);
    if (verdict.why) {
        decision->reason = REASON_UNAUTHENTICATED;
        verdict.remedy = "";
        return verdict;
    }
    /* A program can connect to port 0, which the policy would read as "any port". */
    if (session->port == 0) {
        decision->reason = REASON_MALFORMED;
        verdict.why = "no server can be at port 0";
        return verdict;
    }
    *decision = enforcer_decide(session->proxy->enforcer, session->who, &session->host,
                                session->port, session->is_approved);
    session->is_approved = decision->is_approved;
    if (session_awaits_tunnel(session))
        session->protocol = decision->reason ? protocol_default(session->port) : decision->protocol;
    if (!decision->reason && decision->protocol != PROTOCOL_TCP &&
        decision->protocol != session->protocol)
        decision->reason = REASON_PROTOCOL;
    if (!decision->reason && session->exchange && !session->exchange->is_under_way)
        request_check(session, &verdict);
    return verdict;
}

bool verdict_needs_decryption(const struct session *session, const struct decision *decision)
{
    return decision->inspects && session->protocol == PROTOCOL_TLS && !session->is_inspected;
}

/* With no room to keep its account, a budget is as good as spent. */
struct meter verdict_meter(const struct session *session, const struct decision *decision)
{
    static struct upload_account overflow;
    struct upload_account *account;

    if (!decision->budget)
        return (struct meter){0};
    account = uploads_account(&session->proxy->enforcer->shared->uploads, decision->budget,
                              client_hash(session->who),
                              session->who ? session->who->expires : INT64_MAX);
    return (struct meter){.spent = &(account ?: &overflow)->spent,
                          .most = account ? decision->budget->upload : 0};
}

void verdict_check_budget(const struct session *session, struct verdict *verdict)
{
    struct decision *decision = &verdict->decision;
    struct meter meter = verdict_meter(session, decision);
    const struct exchange *exchange = session->exchange;
    uint64_t length =
        exchange && exchange->request.has_length ? exchange->request.body.remaining : 0;

    if (!meter.spent || *meter.spent + length < meter.most)
        return;
    if (meter.most < decision->budget->upload) {
        verdict->why = "there is no room to keep another client's upload budget";
        verdict->remedy = "try another replica, or wait for other tokens to expire";
    }
    if (session->proxy->enforcer->policy->mode == MODE_OBSERVE)
        decision->would_deny = decision->would_deny ?: REASON_UPLOAD_BUDGET;
    else
        decision->reason = REASON_UPLOAD_BUDGET;
}

enum admission verdict_check_owner(struct session *session, struct verdict *verdict,
                                   struct waiter *waiter, struct owner *owner)
{
    enum admission result;

    if (verdict->decision.reason || verdict->decision.rule->kind != RULE_ADDRESS)
        return ADMISSION_ALLOWED;
    result = enforcer_find_restricted(session->proxy->enforcer, session->who,
                                      &(struct endpoint){session->host.address, session->port},
                                      waiter, &owner->host, &owner->is_certain);
    if (result != ADMISSION_DENIED)
        return result;
    verdict->decision.reason = REASON_NO_NAME;
    verdict->why = "that address belongs to a host whose rules are stricter";
    verdict->remedy = "connect by that host's name";
    if (!owner->is_certain) {
        snprintf(owner->words, sizeof(owner->words),
                 "that address may belong to %s, whose rules are stricter, and whose lookup failed",
                 owner->host.name.text);
        verdict->why = owner->words;
        verdict->remedy = "connect by a name, or try again once that host resolves";
    }
    return result;
}

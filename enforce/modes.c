/*
 * The modes that are not `enforce`. Both start from the policy's verdict, and change only a denial
 * that a plain rule for that host and port would lift. So deny rules, private addresses and
 * protocols hold in all.
 */
#include "base/clock.h"
#include "base/hash.h"
#include "enforce/enforcer.h"

static char unlisted[] = "unlisted", approved[] = "approved";

/* What such a rule would decide. No budget applies to it, and it is never tried under a search
 * domain. */
static struct decision as_if_listed(const struct enforcer *enforcer, const struct policy *policy,
                                    const struct host *host, uint16_t port)
{
    static const struct rule rule = {.kind = RULE_ANY_HOST, .text = unlisted};
    struct decision decision = {
        .rule = &rule, .protocol = host->is_address ? PROTOCOL_TCP : protocol_default(port)};

    if (host->is_address)
        return policy_vet(policy, &enforcer->own, &decision, &host->address, port);
    if (cursor_equals(hostname_view(&host->name), "localhost"))
        decision.reason = REASON_NOT_ALLOWED;
    decision.inspects = decision.protocol != PROTOCOL_TCP && policy_has_secret(policy, host, port);
    return decision;
}

struct decision enforcer_decide(const struct enforcer *enforcer, const struct client *client,
                                const struct host *host, uint16_t port, bool is_approved)
{
    static const struct rule approval = {.kind = RULE_ANY_HOST, .text = approved};
    const struct policy *policy = enforcer_policy(enforcer, client);
    struct decision strict = policy_decide(policy, host, port), loose;
    enum approval_state state;

    if (enforcer->policy->mode == MODE_ENFORCE ||
        (strict.reason != REASON_NOT_ALLOWED && strict.reason != REASON_PORT))
        return strict;
    loose = as_if_listed(enforcer, policy, host, port);
    if (loose.reason)
        return strict;
    if (enforcer->policy->mode == MODE_OBSERVE) {
        loose.would_deny = strict.reason;
        return loose;
    }
    state = approvals_find(&enforcer->shared->approvals, host, port);
    if (state == APPROVAL_YES || state == APPROVAL_ONCE || (is_approved && state != APPROVAL_NO)) {
        loose.rule = &approval;
        loose.is_approved = true;
        return loose;
    }
    strict.may_ask = state == APPROVAL_NONE || state == APPROVAL_ASKED;
    strict.protocol = loose.protocol;
    return strict;
}

bool enforcer_hold(struct enforcer *enforcer, const struct host *host, uint16_t port,
                   struct waiter *waiter)
{
    AUTO_BUFFER struct buffer line = buffer_make(DENIAL_TEXT_MAX);
    struct approvals *approvals = &enforcer->shared->approvals;

    if (approvals_find(approvals, host, port) != APPROVAL_ASKED &&
        !approvals_ask(approvals, host, port, clock_now()))
        return false;
    buffer_printf(&line, "waiting for approval of %s; in another terminal, run: fwctl approve",
                  host_format(host, port).text);
    if (denials_add(&enforcer->shared->failures, buffer_view(&line)))
        enforcer_tell_workload(enforcer, buffer_view(&line));
    waiter_enqueue(waiter, &enforcer->held);
    return true;
}

void enforcer_release(struct enforcer *enforcer)
{
    struct approvals *approvals = &enforcer->shared->approvals;

    for (struct approval *item = approvals->items; item < approvals->items + approvals->count;
         item++)
        if (item->state == APPROVAL_ASKED &&
            !enforcer_decide(enforcer, NULL, &item->host, item->port, false).may_ask)
            item->state = APPROVAL_NONE;
    waiters_wake(&enforcer->held);
    approvals_tidy(approvals);
}

/* From 198.18.0.0/15, which RFC 2544 keeps off the internet. The address book leads back to the
 * name. */
struct address enforcer_stand_in(struct enforcer *enforcer, const struct hostname *name)
{
    uint64_t hash = hash_bytes(hostname_view(name), 0);
    struct address address =
        ADDRESS_V4(198, 18 + (hash & 1), hash >> 8 & 0xff, 1 + (hash >> 16) % 254);

    address_book_remember(&enforcer->shared->address_book, &address, name, true);
    return address;
}

/* How the checks of verdict.c are made under a ceiling. */
#include "policies/ceiling.h"
#include "enforce/inquiry.h"

void verdict_blame(struct verdict *verdict, const struct ceiling *ceiling)
{
    verdict->action = ACTION_DENY;
    verdict->ceiling = ceiling;
    verdict->ceiling_reason = verdict->decision.reason;
    verdict->decision.reason = REASON_CEILING;
}

/* A service's name takes after its host, as in check_rules. */
static struct decision decide(const struct ceiling *ceiling, const struct attempt *attempt)
{
    struct decision own = ceiling_decide(ceiling, attempt->host, attempt->port), inherited;

    if (!attempt->service_host || own.reason == REASON_DENY_RULE)
        return own;
    inherited = ceiling_decide(ceiling, attempt->service_host, attempt->port);
    if (!inherited.reason && own.rule && own.rule->kind == RULE_EXACT)
        return own; /* which costs no budget */
    return inherited.reason == REASON_NOT_ALLOWED ? own : inherited;
}

bool ceilings_pass(struct inquiry *inquiry, bool (*check)(struct inquiry *))
{
    CEILINGS_FOREACH(ceiling, &inquiry->enforcer->policy->ceilings) {
        struct inquiry under = *inquiry;

        under.ceiling = ceiling;
        under.policy = ceiling->policy;
        under.verdict.decision = decide(ceiling, inquiry->attempt);
        /* Where it lists no hosts, its wildcard budget is for the policy's own wildcards. */
        if (!under.verdict.decision.rule && !under.verdict.decision.reason)
            under.verdict.decision.rule = inquiry->verdict.decision.rule;
        if (!under.verdict.decision.reason && (!check || check(&under))) {
            inquiry->verdict.push = under.verdict.push;
            continue;
        }
        if (under.verdict.action == ACTION_DENY) {
            verdict_blame(&under.verdict, ceiling);
            inquiry->verdict = under.verdict;
        }
        return stop_to(inquiry, under.verdict.action);
    }
    return true;
}

bool ceilings_narrow_verdict(struct inquiry *inquiry)
{
    const struct attempt *attempt = inquiry->attempt;
    struct verdict *verdict = &inquiry->verdict;
    const struct ceiling *ceiling = ceilings_narrow(
        &inquiry->enforcer->policy->ceilings, attempt->host, attempt->port, &verdict->decision);

    if (!ceiling)
        return true;
    verdict->decision = decide(ceiling, attempt);
    deny(inquiry, REASON_PROTOCOL, NULL, NULL);
    verdict_blame(verdict, ceiling);
    return false;
}

struct decision ceilings_add_needs(const struct inquiry *inquiry)
{
    struct decision needs = inquiry->verdict.decision;

    CEILINGS_FOREACH(ceiling, &inquiry->enforcer->policy->ceilings) {
        struct decision most = decide(ceiling, inquiry->attempt);

        needs.has_methods |= most.has_methods;
        needs.has_paths |= most.has_paths;
    }
    return needs;
}

void enforcer_blame_ceiling(const struct enforcer *enforcer, struct verdict *verdict)
{
    enum reason reason = verdict->decision.reason;

    if (!verdict->host || (reason != REASON_NO_NAME && reason != REASON_NAME_MISMATCH &&
                           (reason != REASON_PROTOCOL || verdict->why)))
        return;
    CEILINGS_FOREACH(ceiling, &enforcer->policy->ceilings) {
        struct decision most = ceiling_decide(ceiling, verdict->host, verdict->port);

        if (most.reason || (reason == REASON_PROTOCOL && most.protocol != PROTOCOL_TCP)) {
            verdict_blame(verdict, ceiling);
            return;
        }
    }
}

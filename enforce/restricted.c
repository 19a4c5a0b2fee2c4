/* An address rule must not be a way around the limits on a name, so this finds whose an address is.
 */
#include "enforce/enforcer.h"

static bool is_restricted(const struct policy *policy, const struct hostname *name, uint16_t port,
                          struct host *host)
{
    struct decision decision;

    *host = host_from_name(name);
    decision = policy_decide(policy, host, port);
    return !decision.reason && (decision.inspects || decision.budget);
}

static bool is_among(const struct address *address, const struct answer *answer)
{
    for (size_t i = 0; i < answer->count; i++)
        if (address_equal(address, &answer->addresses[i]))
            return true;
    return false;
}

/* A workload need not ask us for a name's address, so exact names are looked up here. */
enum admission enforcer_find_restricted(struct enforcer *enforcer, const struct client *client,
                                        const struct endpoint *destination, struct waiter *waiter,
                                        struct host *host, bool *is_certain)
{
    const struct policy *policy = enforcer_policy(enforcer, client);
    struct hostname names[ENFORCER_NAMES_MAX], name;
    size_t count, place = 0;
    const struct rule *rule;
    struct answer answer;

    *is_certain = true;
    if (!policy_next_restricted(policy, destination->port, &(size_t){0}))
        return ADMISSION_ALLOWED;
    count = enforcer_names(enforcer, &destination->address, names);
    for (size_t i = 0; i < count; i++)
        if (is_restricted(policy, &names[i], destination->port, host))
            return ADMISSION_DENIED;
    while (waiter && (rule = policy_next_restricted(policy, destination->port, &place))) {
        if (rule->kind != RULE_EXACT || !hostname_parse(cursor_from_string(rule->name), &name) ||
            !is_restricted(policy, &name, destination->port, host) ||
            enforcer_uses_parent(enforcer, host, destination->port))
            continue;
        if (!resolver_lookup(enforcer->resolver, &name, !strchr(name.text, '.'), 0, waiter,
                             &answer))
            return ADMISSION_PENDING;
        if (is_among(&destination->address, &answer))
            return ADMISSION_DENIED;
        if (address_is_v4(&destination->address) ? answer.may_lack_v4 : answer.may_lack_v6) {
            *is_certain = false;
            return ADMISSION_DENIED;
        }
    }
    return ADMISSION_ALLOWED;
}

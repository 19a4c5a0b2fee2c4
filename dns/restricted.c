/* An address rule must not be a way around the limits on a name, so this finds whose an address is.
 */
#include "dns/checkpoint.h"

static bool is_restricted(const struct checkpoint *checkpoint, const struct hostname *name,
                          uint16_t port, struct host *host)
{
    struct decision decision;

    *host = host_from_name(name);
    decision = policy_decide(checkpoint->policy, host, port);
    return !decision.reason && (decision.inspects || decision.budget);
}

static bool is_among(const struct address *address, const struct answer *answer)
{
    for (size_t i = 0; i < answer->count; i++)
        if (address_equal(address, &answer->addresses[i]))
            return true;
    return false;
}

bool checkpoint_restricts_port(const struct checkpoint *checkpoint, uint16_t port)
{
    return policy_next_restricted(checkpoint->policy, port, &(size_t){0}) != NULL;
}

/* A workload need not ask us for a name's address, so exact names are looked up here. */
enum passage checkpoint_find_restricted(struct checkpoint *checkpoint,
                                        const struct endpoint *destination, struct waiter *waiter,
                                        struct host *host)
{
    struct hostname names[BOOK_WAYS], name;
    size_t count, place = 0;
    const struct rule *rule;
    struct answer answer;

    if (!checkpoint_restricts_port(checkpoint, destination->port))
        return PASSAGE_ALLOWED;
    count = book_names(&checkpoint->ledger->book, &destination->address, names);
    for (size_t i = 0; i < count; i++)
        if (is_restricted(checkpoint, &names[i], destination->port, host))
            return PASSAGE_DENIED;
    while (waiter &&
           (rule = policy_next_restricted(checkpoint->policy, destination->port, &place))) {
        if (rule->kind != RULE_EXACT || !hostname_parse(cursor_from_string(rule->name), &name) ||
            !is_restricted(checkpoint, &name, destination->port, host))
            continue;
        if (!resolver_lookup(checkpoint->resolver, &name, !strchr(name.text, '.'), waiter, &answer))
            return PASSAGE_PENDING;
        if (is_among(&destination->address, &answer))
            return PASSAGE_DENIED;
    }
    return PASSAGE_ALLOWED;
}

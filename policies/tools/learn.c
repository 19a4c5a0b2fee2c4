#include "base/hash.h"
#include "policies/address_class.h"
#include "policies/rule.h"
#include "policies/tools/learn_need.h"

/* RFC 2782: a query for "_service._proto.NAME" is answered if NAME is allowed. */
static void strip_service(struct hostname *name)
{
    struct cursor text = hostname_view(name), label;
    struct hostname rest;

    for (int i = 0; i < 2; i++)
        if (!cursor_take_until(&text, '.', &label) || !cursor_skip_prefix(&label, "_"))
            return;
    if (hostname_parse(text, &rest))
        *name = rest;
}

bool learn_is_localhost(const struct host *host)
{
    static const struct address v4 = ADDRESS_LOOPBACK_V4, v6 = ADDRESS_LOOPBACK_V6;

    if (!host->is_address)
        return cursor_equals(hostname_view(&host->name), "localhost");
    return address_equal(&host->address, &v4) || address_equal(&host->address, &v6);
}

static bool query_needs_no_rule(const struct host *host)
{
    return host->is_address || learn_is_localhost(host) ||
           hostname_is_under(&host->name, "localhost") ||
           hostname_is_under(&host->name, "in-addr.arpa") ||
           hostname_is_under(&host->name, "ip6.arpa");
}

static bool some_rule_admits(const struct observation *seen)
{
    struct host_text text = host_format(&seen->host, seen->port);
    AUTO_RULE struct rule rule = {0};
    struct error error;

    if (seen->host.is_address && (address_classify(&seen->host.address) == ADDRESS_LOOPBACK ||
                                  address_classify(&seen->host.address) == ADDRESS_UNUSABLE))
        return false;
    return rule_parse(cursor_from_string(text.text), RULE_ALLOWS, &rule, &error) &&
           rule_finish(&rule, RULE_ALLOWS, &error);
}

/* Leaves only what a rule for the host can say. */
static void normalize(struct observation *seen)
{
    bool is_local = learn_is_localhost(&seen->host);

    if (is_local)
        host_parse(cursor_from_string("localhost"), &seen->host);
    if (is_local || seen->host.is_address)
        seen->has_protocol = seen->is_private = false;
    else if (seen->port == 0)
        strip_service(&seen->host.name);
    if (!seen->refusal && !some_rule_admits(seen))
        seen->refusal = "no rule can admit it";
    if (seen->outcome == OUTCOME_DENIED && seen->host.is_address &&
        address_classify(&seen->host.address) == ADDRESS_GUARDED)
        seen->refusal = "a link-local or cloud metadata address";
}

/* Only `tcp` admits two protocols on one port. */
static void merge(struct need *need, const struct observation *seen)
{
    if (seen->has_protocol) {
        bool differs = need->seen.has_protocol && need->seen.protocol != seen->protocol;

        need->seen.protocol = differs ? PROTOCOL_TCP : seen->protocol;
        need->seen.has_protocol = true;
    }
    need->seen.is_private |= seen->is_private;
    need->was_denied |= seen->outcome == OUTCOME_DENIED;
}

static struct need *find(const struct learner *learner, const struct observation *seen,
                         uint64_t hash)
{
    for (struct table_entry *at = table_first(&learner->table, hash); at; at = table_next(at)) {
        struct need *need = CONTAINER_OF(at, struct need, entry);

        if (host_equal(&need->seen.host, &seen->host) && need->seen.port == seen->port &&
            !need->seen.refusal == !seen->refusal)
            return need;
    }
    return NULL;
}

static struct need *insert(struct learner *learner, const struct observation *seen, uint64_t hash)
{
    AUTO_FREE struct need *need = calloc(1, sizeof(*need));

    if (!need || !array_grow(&learner->needs, learner->count, sizeof(struct need *)) ||
        !table_insert(&learner->table, &need->entry, hash))
        return NULL;
    need->seen = *seen;
    learner->counts[seen->outcome]++;
    return learner->needs[learner->count++] = STEAL(need);
}

bool learn_add(struct learner *learner, const struct observation *observation)
{
    struct observation seen = *observation;
    struct host_text text;
    struct need *need;
    uint64_t hash;

    if (seen.port == 0 && query_needs_no_rule(&seen.host)) {
        learner->skipped += seen.outcome == OUTCOME_DENIED;
        return true;
    }
    normalize(&seen);
    text = host_format(&seen.host, 0);
    hash = hash_bytes(cursor_from_string(text.text), seen.port);
    need = find(learner, &seen, hash);
    if (!need && learner->counts[seen.outcome] == LEARN_NEEDS_MAX) {
        learner->unlisted++;
        return true;
    }
    need = need ?: insert(learner, &seen, hash);
    if (need)
        merge(need, &seen);
    return need != NULL;
}

enum protocol need_protocol(const struct need *need)
{
    return need->seen.has_protocol ? need->seen.protocol : protocol_default(need->seen.port);
}

static int compare_needs(const void *first, const void *second)
{
    const struct observation *a = &(*(struct need *const *)first)->seen;
    const struct observation *b = &(*(struct need *const *)second)->seen;

    if (a->host.is_address != b->host.is_address)
        return a->host.is_address - b->host.is_address;
    if (host_equal(&a->host, &b->host))
        return a->port != b->port ? a->port - b->port : !b->refusal - !a->refusal;
    if (a->host.is_address)
        return memcmp(&a->host.address, &b->host.address, sizeof(a->host.address));
    return strcmp(a->host.name.text, b->host.name.text);
}

size_t learn_host_span(const struct learner *learner, size_t first)
{
    size_t end = first + 1;

    while (end < learner->count &&
           host_equal(&learner->needs[end]->seen.host, &learner->needs[first]->seen.host))
        end++;
    return end - first;
}

/*
 * A name resolves if any port is open to it, so a query needs a rule only if it stands alone. If
 * all else was refused, such a rule might open the very port that was.
 */
static void settle_host(struct need *const *needs, size_t count)
{
    bool is_private = false, query_was_denied = false;

    for (size_t i = 0; i < count; i++) {
        if (needs[i]->seen.refusal)
            continue;
        is_private |= needs[i]->seen.is_private;
        query_was_denied |= needs[i]->seen.port == 0 && needs[i]->was_denied;
    }
    for (size_t i = 0; i < count; i++) {
        needs[i]->seen.is_private = is_private;
        needs[i]->was_denied |= query_was_denied;
        needs[i]->is_redundant = needs[i]->seen.port == 0 && count > 1;
    }
}

void learn_settle(struct learner *learner)
{
    if (learner->count > 0)
        qsort(learner->needs, learner->count, sizeof(struct need *), compare_needs);
    for (size_t first = 0, span; first < learner->count; first += span) {
        span = learn_host_span(learner, first);
        settle_host(learner->needs + first, span);
    }
}

void learn_free(struct learner *learner)
{
    table_free(&learner->table, NULL);
    for (size_t i = 0; i < learner->count; i++)
        free(learner->needs[i]);
    free(learner->needs);
}

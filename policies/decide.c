#include "policies/decide.h"

#include "policies/address_class.h"
#include "policies/index.h"
#include "policies/path.h"
#include "policies/rule.h"

/* The patterns that hold a host. All of them may deny it, but only the first few may allow it. */
struct candidates {
    const struct rule_index *index;
    struct matches matches;
    size_t may_allow;
};

const char *reason_name(enum reason reason)
{
    static const char *const names[] = {
        [REASON_NONE] = "none",
        [REASON_NOT_ALLOWED] = "not-allowed",
        [REASON_DENY_RULE] = "deny-rule",
        [REASON_PORT] = "port",
        [REASON_PRIVATE_ADDRESS] = "private-address",
        [REASON_NO_NAME] = "no-name",
        [REASON_NAME_MISMATCH] = "name-mismatch",
        [REASON_MALFORMED] = "malformed",
        [REASON_PROTOCOL] = "protocol",
        [REASON_WILDCARD_BUDGET] = "wildcard-budget",
        [REASON_SEARCH_SUFFIX] = "search-suffix",
        [REASON_LIMIT] = "limit",
        [REASON_UPLOAD_BUDGET] = "upload-budget",
        [REASON_METHOD] = "method",
        [REASON_PATH] = "path",
        [REASON_FOREIGN_CREDENTIAL] = "foreign-credential",
        [REASON_UNAUTHENTICATED] = "unauthenticated",
        [REASON_RECORDS] = "records",
        [REASON_GIT_REF] = "git-ref",
        [REASON_NO_SECRET] = "secret-unavailable",
        [REASON_CEILING] = "ceiling",
    };

    return names[reason];
}

static struct decision denial(enum reason reason, const struct rule *rule)
{
    return (struct decision){.reason = reason, .rule = rule};
}

bool policy_is_localhost(const struct host *host)
{
    static const struct address v4 = ADDRESS_LOOPBACK_V4, v6 = ADDRESS_LOOPBACK_V6;

    if (!host->is_address)
        return cursor_equals(hostname_view(&host->name), "localhost") ||
               hostname_is_under(&host->name, "localhost"); /* RFC 6761 §6.3 */
    return address_equal(&host->address, &v4) || address_equal(&host->address, &v6);
}

static void gather(const struct rule_index *index, const struct host *host,
                   struct candidates *found)
{
    struct address embedded;

    found->index = index;
    found->matches.count = 0;
    if (policy_is_localhost(host))
        index_match_localhost(index, &found->matches);
    else if (host->is_address)
        index_match_address(index, &host->address, &found->matches);
    else
        index_match_name(index, &host->name, &found->matches);
    found->may_allow = found->matches.count;
    if (!host->is_address && hostname_is_under(&host->name, "localhost"))
        index_match_name(index, &host->name, &found->matches);
    if (host->is_address && address_embedded(&host->address, &embedded))
        index_match_address(index, &embedded, &found->matches);
}

/* For port 0, a rule that denies every port. */
static const struct rule *find_deny(const struct candidates *found, uint16_t port)
{
    for (size_t i = 0; i < found->matches.count; i++) {
        const struct index_entry *match = found->matches.items[i];
        const struct index_entry *entry =
            match->deny ? match : index_port(found->index, match, port);

        if (entry && entry->deny)
            return entry->deny;
    }
    return NULL;
}

static bool finds_secret(const struct candidates *found, uint16_t port)
{
    for (size_t i = 0; i < found->matches.count; i++) {
        const struct index_entry *match = found->matches.items[i];
        const struct index_entry *entry =
            match->secret || !match->is_restricted ? match : index_port(found->index, match, port);

        if (entry && entry->secret)
            return true;
    }
    return false;
}

static struct decision admission(const struct index_entry *entry)
{
    struct decision decision = {
        .rule = entry->allow, .protocol = entry->protocol, .is_private = entry->is_private};

    if (entry->ties) {
        decision.inspects = entry->ties->inspects;
        decision.has_methods = entry->ties->has_methods;
        decision.has_paths = entry->ties->has_paths;
        decision.budget = entry->ties->budget;
        decision.ties = entry;
    }
    return decision;
}

static struct decision decide_port(const struct candidates *found, uint16_t port)
{
    const struct rule *deny = find_deny(found, port);

    if (deny)
        return denial(REASON_DENY_RULE, deny);
    for (size_t i = 0; i < found->may_allow; i++) {
        const struct index_entry *entry = index_port(found->index, found->matches.items[i], port);

        if (entry && entry->allow)
            return admission(entry);
    }
    return denial(REASON_NOT_ALLOWED, NULL);
}

static bool some_port_is_private(const struct candidates *found)
{
    for (size_t i = 0; i < found->may_allow; i++)
        for (const struct index_entry *entry = found->matches.items[i]->next_private; entry;
             entry = entry->next_private)
            if (decide_port(found, entry->port).is_private)
                return true;
    return false;
}

/* This goes past a port only if another rule for this very host denies or overrides it. */
static struct decision decide_any_port(const struct candidates *found)
{
    const struct rule *deny = find_deny(found, 0);

    if (deny)
        return denial(REASON_DENY_RULE, deny);
    for (size_t i = 0; i < found->may_allow; i++) {
        for (const struct index_entry *entry = found->matches.items[i]->next_allowed; entry;
             entry = entry->next_allowed) {
            struct decision decision = decide_port(found, entry->port);

            if (decision.reason == REASON_NONE)
                return (struct decision){.rule = decision.rule,
                                         .protocol = decision.protocol,
                                         .is_private = some_port_is_private(found)};
            deny = deny ? deny : decision.rule;
        }
    }
    return denial(deny ? REASON_DENY_RULE : REASON_NOT_ALLOWED, deny);
}

static struct decision decide(const struct candidates *found, uint16_t port)
{
    struct decision decision = port ? decide_port(found, port) : decide_any_port(found);

    if (port && decision.reason == REASON_NOT_ALLOWED &&
        decide_any_port(found).reason == REASON_NONE)
        decision.reason = REASON_PORT;
    return decision;
}

/* No range admits an address that is neither public nor private in the ordinary way. */
static struct decision decide_special(struct candidates *found, enum address_class class,
                                      uint16_t port)
{
    bool in_range = decide(found, port).reason == REASON_NONE;
    struct decision decision;

    if (found->may_allow > 0)
        found->may_allow = class == ADDRESS_GUARDED &&
                           found->matches.items[0]->pattern->prefix.length == PREFIX_SINGLE;
    decision = decide(found, port);
    return in_range && decision.reason != REASON_NONE ? denial(REASON_PRIVATE_ADDRESS, NULL)
                                                      : decision;
}

struct decision policy_decide(const struct policy *policy, const struct host *host, uint16_t port)
{
    struct candidates found;
    struct decision decision;

    gather(policy->index, host, &found);
    if (host->is_address && !policy_is_localhost(host)) {
        enum address_class class = address_classify(&host->address);

        if (class != ADDRESS_PUBLIC && class != ADDRESS_PRIVATE)
            return decide_special(&found, class, port);
    }
    decision = decide(&found, port);
    if (policy->secrets.count > 0 && port && decision.reason == REASON_NONE &&
        decision.protocol != PROTOCOL_TCP)
        decision.inspects |= finds_secret(&found, port);
    return decision;
}

bool policy_is_quiet(const struct policy *policy, const struct host *host, uint16_t port)
{
    struct candidates found;

    if (!policy->network.quiet_index)
        return false;
    gather(policy->network.quiet_index, host, &found);
    return port ? find_deny(&found, port) != NULL : found.matches.count > 0;
}

static bool is_own(const struct own_addresses *own, const struct address *address)
{
    for (size_t i = 0; own && i < own->count; i++)
        if (address_equal(&own->items[i], address))
            return true;
    return false;
}

static bool is_treated_as_public(const struct policy *policy, const struct address *address)
{
    for (size_t i = 0; i < policy->network.treat_as_public_count; i++)
        if (prefix_contains(&policy->network.treat_as_public[i], address))
            return true;
    return false;
}

static bool name_may_reach(const struct policy *policy, const struct own_addresses *own,
                           bool is_private, const struct host *host, uint16_t port)
{
    const struct address *address = &host->address;
    enum address_class class = address_classify(address);
    struct address inner = *address;

    if (class == ADDRESS_LOOPBACK && address_is_host_loopback(address)) {
        struct host localhost = host_from_address(&(struct address)ADDRESS_LOOPBACK_V4);

        return policy_decide(policy, &localhost, port).reason == REASON_NONE;
    }
    if (class == ADDRESS_LOOPBACK || class == ADDRESS_UNUSABLE)
        return false;
    if (class == ADDRESS_GUARDED)
        return is_private && policy_decide(policy, host, port).reason == REASON_NONE;
    if (is_private)
        return true;
    address_embedded(address, &inner);
    if (is_own(own, address) || is_own(own, &inner))
        return false;
    return class == ADDRESS_PUBLIC || is_treated_as_public(policy, address) ||
           is_treated_as_public(policy, &inner);
}

struct decision policy_vet(const struct policy *policy, const struct own_addresses *own,
                           const struct decision *allowed, const struct address *address,
                           uint16_t port)
{
    struct host host = host_from_address(address);
    struct candidates found;
    const struct rule *deny;
    bool passes;

    gather(policy->index, &host, &found);
    deny = find_deny(&found, port);
    if (deny)
        return denial(REASON_DENY_RULE, deny);
    if (allowed->rule && !rule_is_for_names(allowed->rule))
        passes = policy_decide(policy, &host, port).reason == REASON_NONE;
    else
        passes = name_may_reach(policy, own, allowed->is_private, &host, port);
    return passes ? *allowed : denial(REASON_PRIVATE_ADDRESS, NULL);
}

bool policy_needs_rule(const struct policy *policy, const struct own_addresses *own,
                       const struct host *host, uint16_t port)
{
    if (!host->is_address)
        return policy_is_localhost(host);
    return address_is_host_loopback(&host->address) ||
           policy_vet(policy, own, &(struct decision){0}, &host->address, port).reason;
}

bool policy_port_carries_names(const struct policy *policy, uint16_t port)
{
    return index_port_carries_names(policy->index, port);
}

unsigned policy_records(const struct policy *policy, const struct host *host)
{
    struct candidates found;
    unsigned records = 0;

    gather(policy->index, host, &found);
    for (size_t i = 0; i < found.may_allow; i++)
        records |= found.matches.items[i]->records;
    return records;
}

bool policy_name_has_tcp(const struct policy *policy, const struct hostname *name)
{
    struct host host = host_from_name(name);
    struct candidates found;

    gather(policy->index, &host, &found);
    for (size_t i = 0; i < found.matches.count; i++)
        if (found.matches.items[i]->has_tcp)
            return true;
    return false;
}

static bool takes_method(const struct rule *rule, struct cursor method)
{
    for (size_t i = 0; i < rule->methods.count; i++)
        if (cursor_equals(method, rule->methods.items[i]))
            return true;
    return rule->methods.count == 0;
}

/* A rule for git takes none here; see policy_decide_git. */
static bool takes_path(const struct rule *rule, struct cursor path)
{
    return (rule->paths.count == 0 && rule->git_repos.count == 0) ||
           path_matches_any((const char *const *)rule->paths.items, rule->paths.count, path);
}

struct decision policy_decide_request(const struct decision *allowed, struct cursor method,
                                      struct cursor path)
{
    struct decision decision = *allowed;

    if (!allowed->has_methods && !allowed->has_paths)
        return decision;
    decision.reason = REASON_METHOD;
    for (const struct index_tie *tie = allowed->ties->ties; tie; tie = tie->next) {
        /* A rule that lists neither must not lift what the others list. */
        if (!rule_limits_requests(tie->rule) || !takes_method(tie->rule, method))
            continue;
        decision.rule = tie->rule;
        decision.reason = takes_path(tie->rule, path) ? REASON_NONE : REASON_PATH;
        if (decision.reason == REASON_NONE)
            break;
    }
    return decision;
}

bool secret_is_for(const struct secret *secret, const struct host *host, uint16_t port)
{
    for (size_t i = 0; !host->is_address && i < secret->host_count; i++) {
        const struct rule *pattern = &secret->hosts[i];

        if ((pattern->port_count == 0 || pattern->ports[0] == port) &&
            rule_holds_name(pattern, &host->name))
            return true;
    }
    return false;
}

bool policy_has_secret(const struct policy *policy, const struct host *host, uint16_t port)
{
    struct candidates found;

    if (policy->secrets.count == 0)
        return false;
    gather(policy->index, host, &found);
    return finds_secret(&found, port);
}

bool policy_inspects(const struct policy *policy)
{
    for (size_t i = 0; i < policy->role_count; i++)
        if (index_inspects(policy->roles[i].merged.index))
            return true;
    for (size_t i = 0; i < policy->ceilings.count; i++)
        if (policy_inspects(policy->ceilings.items[i].policy))
            return true;
    return index_inspects(policy->index);
}

const struct rule *policy_next_restricted(const struct policy *policy, uint16_t port, size_t *place)
{
    return index_next_restricted(policy->index, port, place);
}

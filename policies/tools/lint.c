/* Warnings about rules and secrets, and about ways round inspection and budgets. */
#include <stdio.h>

#include "policies/address_class.h"
#include "policies/ceiling.h"
#include "policies/decide.h"
#include "policies/index.h"
#include "policies/presets/presets.h"
#include "policies/rule.h"
#include "policies/tools/lint_private.h"

enum {
    PORT_DNS = 53,
    PORT_HTTPS = 443,
    PORT_DOCKER = 2375,
    PORT_DOCKER_TLS = 2376,
};

/* For each port, the first rule that denies a name on it. */
struct name_denials {
    const struct rule *on_port[UINT16_MAX + 1];
    const struct rule *on_all;
};

void lint_warn(struct lint *lint, struct lint_warning warning, const char *format, ...)
{
    char text[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    warning.text = text;
    lint->count++;
    lint->report(&warning);
}

/*
 * The rules are gone through once for all clients, and again with each role's among them. Two
 * shared rules were compared before any role's turn.
 */
bool lint_is_new_pair(const struct lint *lint, const struct rule *a, const struct rule *b)
{
    return a->role == lint->role || b->role == lint->role;
}

static struct lint_warning lint_at(const struct rule *rule, const char *name)
{
    return (struct lint_warning){.source = rule->source, .line = rule->line, .name = name};
}

static const struct rule *deny_of_range(const struct policy *policy, const struct prefix *range,
                                        uint16_t port)
{
    struct matches matches = {0};

    index_match_address(policy->index, &range->address, &matches);
    for (size_t i = 0; i < matches.count; i++) {
        const struct index_entry *match = matches.items[i];
        const struct index_entry *entry =
            match->deny ? match : index_port(policy->index, match, port);

        if (entry && entry->deny && match->pattern->prefix.length <= range->length)
            return entry->deny;
    }
    return NULL;
}

/* A name that the pattern holds. Nobody lists the label "_", so no narrower one is likely to. */
bool lint_sample_host(const struct rule *rule, struct host *host)
{
    static const char *const labels[] = {[RULE_EXACT] = "",
                                         [RULE_ONE_LABEL] = "_.",
                                         [RULE_ANY_LABELS] = "_._.",
                                         [RULE_ANY_HOST] = "_"};
    char text[HOSTNAME_MAX + sizeof("_._.")];

    if (rule->kind >= ARRAY_SIZE(labels))
        return false;
    snprintf(text, sizeof(text), "%s%s", labels[rule->kind], rule->name ?: "");
    return host_parse(cursor_from_string(text), host);
}

/* A rule that denies all that `rule` matches. */
static const struct rule *covering_deny(const struct policy *policy, const struct rule *rule,
                                        uint16_t port)
{
    struct host host = host_from_address(&(struct address)ADDRESS_LOOPBACK_V4);
    struct decision decision;

    if (rule->kind == RULE_ADDRESS)
        return deny_of_range(policy, &rule->prefix, port);
    if (rule->kind != RULE_LOCALHOST && !lint_sample_host(rule, &host))
        return NULL;
    decision = policy_decide(policy, &host, port);
    return decision.reason == REASON_DENY_RULE ? decision.rule : NULL;
}

static bool warn_if_denied(struct lint *lint, const struct rule *rule)
{
    struct port_list ports = rule_ports(rule);
    const struct rule *deny = NULL;

    for (size_t i = 0; i < ports.count; i++) {
        deny = covering_deny(lint->policy, rule, ports.items[i]);
        if (!deny)
            return false;
    }
    if (deny)
        lint_warn(lint, lint_at(rule, "never-matches"),
                  "%s can never match, since the deny rule %s wins; remove one of them", rule->text,
                  deny->text);
    return true;
}

static bool is_under_localhost(const struct rule *rule)
{
    struct cursor name = cursor_from_string(rule->name ? rule->name : "");

    return cursor_equals(name, "localhost") || cursor_skip_suffix(&name, ".localhost");
}

static bool warn_if_unreachable(struct lint *lint, const struct rule *rule)
{
    const char *why = NULL;

    if (rule->port_count == 1 && rule->ports[0] == PORT_DNS)
        why = "fwctl answers port 53 itself; to choose a server, list it under network.resolvers";
    else if (is_under_localhost(rule))
        why = "names under localhost go by its rules; write localhost:PORT";
    else if (rule->kind == RULE_ADDRESS && rule->prefix.length != PREFIX_SINGLE &&
             prefix_classify(&rule->prefix) == ADDRESS_GUARDED)
        why = "no range admits a link-local address; list each address";
    if (why)
        lint_warn(lint, lint_at(rule, "never-matches"), "%s can never match, since %s", rule->text,
                  why);
    return why;
}

static void warn_if_risky(struct lint *lint, const struct rule *rule)
{
    const struct lint_risk *risk = lint_rule(lint->policy, rule);

    if (risk)
        lint_warn(lint, lint_at(rule, risk->name), "%s allows %s, so %s; %s", rule->text,
                  risk->what, risk->why,
                  rule->kind == RULE_EXACT ? "remove it if you can"
                                           : "name the hosts that you need");
    for (size_t i = 0; rule->kind == RULE_LOCALHOST && i < rule->port_count; i++)
        if (rule->ports[i] == PORT_DOCKER || rule->ports[i] == PORT_DOCKER_TLS)
            lint_warn(lint, lint_at(rule, "runtime-socket"),
                      "localhost:%u is Docker's port, where a container can be started outside the "
                      "sandbox; remove it",
                      rule->ports[i]);
}

static void note_denial(struct name_denials *denials, const struct rule *rule)
{
    struct port_list ports = rule_ports(rule);

    if (!rule_is_for_names(rule))
        return;
    if (rule->port_count == 0 && !denials->on_all)
        denials->on_all = rule;
    for (size_t i = 0; i < ports.count; i++)
        if (!denials->on_port[ports.items[i]])
            denials->on_port[ports.items[i]] = rule;
}

/*
 * Nothing is resolved, so this is a guess. A private range, or one database's port, is unlikely to
 * serve a denied web site, and draws no warning.
 */
static void warn_if_bypass(struct lint *lint, const struct name_denials *denials,
                           const struct rule *rule)
{
    struct port_list ports = rule_ports(rule);
    const struct rule *deny = NULL;

    if (rule->kind != RULE_ADDRESS || prefix_classify(&rule->prefix) != ADDRESS_PUBLIC)
        return;
    for (size_t i = 0; !deny && i < ports.count; i++)
        deny = denials->on_port[ports.items[i]];
    if (!deny && rule->prefix.length ==
                     (address_is_v4(&rule->prefix.address) ? ADDRESS_V4_PREFIX_LENGTH : 0))
        deny = denials->on_all;
    if (deny && lint_is_new_pair(lint, rule, deny))
        lint_warn(lint, lint_at(rule, "address-bypass"),
                  "%s reads no name, so the deny rule %s does not stop a connection to it; allow "
                  "names instead, or deny the addresses too",
                  rule->text, deny->text);
}

static bool lint_rules(struct lint *lint)
{
    const struct network_policy *network = &lint->policy->network;
    AUTO_FREE struct name_denials *denials = calloc(1, sizeof(*denials));

    if (!denials)
        return false;
    for (size_t i = 0; i < network->deny_count; i++)
        note_denial(denials, &network->deny[i]);
    for (size_t i = 0; i < network->allow_count; i++) {
        const struct rule *rule = &network->allow[i];

        /* A shared rule has had its warnings, but for undoing one of this role's denials. */
        if (rule->role != lint->role) {
            warn_if_bypass(lint, denials, rule);
            continue;
        }
        /* To deny one of its hosts is the way to trim a preset. */
        if (preset_from_source(rule->source) || warn_if_denied(lint, rule) ||
            warn_if_unreachable(lint, rule))
            continue;
        warn_if_risky(lint, rule);
        warn_if_bypass(lint, denials, rule);
    }
    return true;
}

/* Where some inspected host is served. */
struct front {
    const char *domain;
    uint16_t port;
    const struct rule *rule;
};

struct fronts {
    struct front *items; /* in order of port and domain */
    size_t count;
};

const char *lint_domain(const char *name)
{
    for (const char *dot; (dot = strchr(name, '.')); name = dot + 1)
        if (!strchr(dot + 1, '.') || lint_is_public_suffix(dot + 1))
            break;
    return name;
}

static int compare_fronts(const void *left, const void *right)
{
    const struct front *a = left, *b = right;

    return a->port != b->port ? a->port - b->port : strcmp(a->domain, b->domain);
}

/* `rule` is an allow rule or a secret's host. */
static bool add_fronts(const struct policy *policy, const struct rule *rule, struct fronts *fronts)
{
    struct port_list ports = rule_ports(rule);
    struct host host;

    /* A fallback means to restrict nothing that other rules allow. */
    if (rule->is_fallback || !lint_sample_host(rule, &host))
        return true;
    for (size_t i = 0; i < ports.count; i++) {
        struct decision decision = policy_decide(policy, &host, ports.items[i]);

        if (!decision.inspects || decision.protocol != PROTOCOL_TLS)
            continue;
        if (!array_grow(&fronts->items, fronts->count, sizeof(struct front)))
            return false;
        fronts->items[fronts->count++] =
            (struct front){lint_domain(rule->name ?: ""), ports.items[i], rule};
    }
    return true;
}

static bool gather_fronts(const struct policy *policy, struct fronts *fronts)
{
    for (size_t i = 0; i < policy->network.allow_count; i++)
        if (!add_fronts(policy, &policy->network.allow[i], fronts))
            return false;
    for (size_t i = 0; i < policy->secrets.count; i++)
        for (size_t j = 0; j < policy->secrets.items[i].host_count; j++)
            if (!add_fronts(policy, &policy->secrets.items[i].hosts[j], fronts))
                return false;
    if (fronts->count > 0)
        qsort(fronts->items, fronts->count, sizeof(*fronts->items), compare_fronts);
    return true;
}

static bool spans_domains(const struct rule *rule)
{
    return rule->kind == RULE_ANY_HOST ||
           (rule->kind != RULE_EXACT &&
            (!strchr(rule->name, '.') || lint_is_public_suffix(rule->name)));
}

static const struct front *find_front(const struct fronts *fronts, const struct rule *rule,
                                      uint16_t port)
{
    struct front key = {lint_domain(rule->name ?: ""), port, rule};
    struct host host;

    if (fronts->count == 0)
        return NULL;
    if (!spans_domains(rule))
        return bsearch(&key, fronts->items, fronts->count, sizeof(key), compare_fronts);
    for (const struct front *front = fronts->items; front < fronts->items + fronts->count; front++)
        if (front->port == port && lint_sample_host(front->rule, &host) &&
            rule_holds_name(rule, &host.name))
            return front;
    return NULL;
}

const struct rule *lint_overridden(const struct policy *policy, const struct hostname *name,
                                   uint16_t port)
{
    struct matches matches = {0};
    bool has_plain = false;

    index_match_name(policy->index, name, &matches);
    for (size_t i = 0; i < matches.count; i++) {
        const struct index_entry *entry = index_port(policy->index, matches.items[i], port);

        if (entry && entry->ties)
            return has_plain ? entry->allow : NULL;
        has_plain |= entry && entry->allow;
    }
    return NULL;
}

static bool warn_of_name(struct lint *lint, const struct fronts *fronts, const struct rule *rule,
                         const struct host *host, uint16_t port)
{
    struct decision decision = policy_decide(lint->policy, host, port);
    const struct rule *wildcard;
    const struct front *front;

    if (decision.rule != rule)
        return false;
    wildcard = lint_overridden(lint->policy, &host->name, port);
    if (wildcard && lint_is_new_pair(lint, rule, wildcard)) {
        lint_warn(lint, lint_at(rule, "lifts-restriction"),
                  "%s is more specific than %s, so that rule's restrictions do not bind it; remove "
                  "it, or give it restrictions of its own",
                  rule->text, wildcard->text);
        return true;
    }
    /* Plain HTTP has the host of each request checked, inspected or not. */
    front = decision.inspects || decision.protocol == PROTOCOL_HTTP
                ? NULL
                : find_front(fronts, rule, port);
    if (front && lint_is_new_pair(lint, rule, front->rule))
        lint_warn(
            lint, lint_at(rule, "shared-front"),
            "%s is not inspected, and may share a front end with %s, which a request inside "
            "its TLS could then reach unchecked; allow it with \"inspect: true\", or not at all",
            rule->text, front->rule->text);
    return front != NULL;
}

static bool warn_of_address(struct lint *lint, const struct rule *rule, uint16_t port)
{
    const struct rule *named;
    size_t place = 0;

    /* A secret's host with no port is for any, but a database's is unlikely to serve it. */
    while ((named = policy_next_restricted(lint->policy, port, &place)))
        if (!named->is_fallback &&
            (rule_is_restricted(named) || named->port_count > 0 || port == PORT_HTTPS))
            break;
    if (named && lint_is_new_pair(lint, rule, named))
        lint_warn(lint, lint_at(rule, "address-bypass"),
                  "%s reads no name, so it may lead to a server of %s without what restricts that "
                  "host; allow names instead, or other ports",
                  rule->text, named->text);
    return named != NULL;
}

static void warn_of_rule(struct lint *lint, const struct fronts *fronts, const struct rule *rule)
{
    struct port_list ports = rule_ports(rule);
    struct host host;
    bool has_name = lint_sample_host(rule, &host);

    for (size_t i = 0; i < ports.count; i++)
        if (has_name ? warn_of_name(lint, fronts, rule, &host, ports.items[i])
                     : rule->kind == RULE_ADDRESS && warn_of_address(lint, rule, ports.items[i]))
            return;
}

/* How far the rules let a secret get towards one of its hosts. */
enum reach {
    REACH_NONE,
    REACH_WITHOUT_TLS,
    REACH_TLS,
};

static enum reach reach_by(const struct policy *policy, const struct rule *rule,
                           const struct rule *pattern)
{
    struct port_list ports = rule_ports(rule);
    enum reach reach = REACH_NONE;
    struct host host;

    if (!(lint_sample_host(rule, &host) && rule_holds_name(pattern, &host.name)) &&
        !(lint_sample_host(pattern, &host) && rule_holds_name(rule, &host.name)))
        return REACH_NONE;
    for (size_t i = 0; reach != REACH_TLS && i < ports.count; i++) {
        struct decision decision = policy_decide(policy, &host, ports.items[i]);

        if (!decision.reason && (pattern->port_count == 0 || pattern->ports[0] == ports.items[i]))
            reach = decision.protocol == PROTOCOL_TLS ? REACH_TLS : REACH_WITHOUT_TLS;
    }
    return reach;
}

static enum reach best_reach(const struct policy *policy, const struct rule *host)
{
    enum reach best = REACH_NONE;

    for (size_t i = 0; best != REACH_TLS && i < policy->network.allow_count; i++) {
        enum reach reach = reach_by(policy, &policy->network.allow[i], host);

        best = MAX(best, reach);
    }
    for (size_t i = 0; best != REACH_TLS && i < policy->role_count; i++) {
        enum reach reach = best_reach(&policy->roles[i].merged, host);

        best = MAX(best, reach);
    }
    return best;
}

static void warn_of_secret(struct lint *lint, const struct secret *secret, const struct rule *host)
{
    enum reach best = best_reach(lint->policy, host);

    if (best == REACH_NONE)
        lint_warn(
            lint, lint_at(host, "unused-secret"),
            "%s is for %s, which no rule allows, and a secret grants nothing; add the host to "
            "network.allow",
            secret->env, host->text);
    else if (best == REACH_WITHOUT_TLS)
        lint_warn(lint, lint_at(host, "unused-secret"),
                  "%s is for %s, which is allowed only as tcp or http, and a secret travels only "
                  "over TLS; give its rule \"protocol: tls\"",
                  secret->env, host->text);
}

static void free_fronts(struct fronts *fronts)
{
    free(fronts->items);
}

static bool lint_restrictions(struct lint *lint)
{
    const struct policy *policy = lint->policy;
    CLEANUP(free_fronts) struct fronts fronts = {0};
    size_t place = 0;

    if (!policy_next_restricted(policy, 0, &place))
        return true;
    if (!gather_fronts(policy, &fronts))
        return false;
    for (size_t i = 0; i < policy->network.allow_count; i++)
        warn_of_rule(lint, &fronts, &policy->network.allow[i]);
    return true;
}

static void lint_ceilings(struct lint *lint, const struct network_policy *network)
{
    const struct ceilings *ceilings = &lint->policy->ceilings;

    for (size_t i = 0; ceilings->count > 0 && i < network->allow_count; i++) {
        const struct rule *rule = &network->allow[i];
        struct fit fit = ceilings_fit(ceilings, rule);

        if (fit.is_void)
            lint_warn(lint, (struct lint_warning){rule->source, rule->line, .name = "ceiling"},
                      "%s is past the ceiling %s, and so allows nothing; remove it, or ask whoever "
                      "keeps that file",
                      rule->text, fit.ceiling->path);
    }
}

bool lint_policy(struct lint *lint)
{
    const struct policy *policy = lint->policy;

    if (!lint_rules(lint) || !lint_restrictions(lint))
        return false;
    lint_git(lint);
    for (size_t i = 0; i < policy->role_count; i++) {
        struct lint inner = *lint;

        inner.policy = &policy->roles[i].merged;
        inner.role = policy->roles[i].name;
        if (!lint_rules(&inner) || !lint_restrictions(&inner))
            return false;
        lint_git(&inner);
        lint->count = inner.count;
    }
    for (size_t i = 0; i < policy->secrets.count; i++) {
        const struct secret *secret = &policy->secrets.items[i];

        /* To deny one of its hosts is the way to trim a preset. */
        for (size_t j = 0; !preset_from_source(secret->source) && j < secret->host_count; j++)
            warn_of_secret(lint, secret, &secret->hosts[j]);
    }
    lint_ceilings(lint, &policy->network);
    for (size_t i = 0; i < policy->role_count; i++)
        lint_ceilings(lint, &policy->roles[i].own);
    if (policy->process.root && !policy->process.has_guest)
        lint_warn(lint, (struct lint_warning){.source = "process.root", .name = "no-guest"},
                  "it is for a guest, so `run` refuses it; add process.isolation: vm");
    lint_ssh(lint);
    lint_paths(lint);
    return true;
}

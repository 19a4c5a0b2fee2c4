/* Warnings about network rules. Each rule costs the same, however many others there are. */
#include <stdio.h>

#include "policies/address_class.h"
#include "policies/decide.h"
#include "policies/index.h"
#include "policies/presets/presets.h"
#include "policies/rule.h"
#include "policies/tools/lint_private.h"

enum {
    PORT_DNS = 53,
    PORT_DOCKER = 2375,
    PORT_DOCKER_TLS = 2376,
};

/* For each port, the first rule that denies a name on it. */
struct name_denials {
    const struct rule *on_port[UINT16_MAX + 1];
    const struct rule *on_all;
};

struct port_list lint_ports(const struct rule *rule)
{
    static const uint16_t web[] = {443, 80};

    if (rule->port_count == 0)
        return (struct port_list){web, ARRAY_SIZE(web)};
    return (struct port_list){rule->ports, rule->port_count};
}

struct lint_warning lint_at(const struct rule *rule, const char *name)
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

static const struct rule *deny_of_name(const struct policy *policy, const char *labels,
                                       const char *name, uint16_t port)
{
    char text[HOSTNAME_MAX + sizeof("_._.")];
    struct decision decision;
    struct host host;

    snprintf(text, sizeof(text), "%s%s", labels, name);
    if (!host_parse(cursor_from_string(text), &host))
        return NULL;
    decision = policy_decide(policy, &host, port);
    return decision.reason == REASON_DENY_RULE ? decision.rule : NULL;
}

/* A rule that denies all that `rule` matches. Nobody lists the label "_", so it stands for any. */
static const struct rule *covering_deny(const struct policy *policy, const struct rule *rule,
                                        uint16_t port)
{
    switch (rule->kind) {
    case RULE_EXACT:
        return deny_of_name(policy, "", rule->name, port);
    case RULE_ONE_LABEL:
        return deny_of_name(policy, "_.", rule->name, port);
    case RULE_ANY_LABELS:
        return deny_of_name(policy, "_._.", rule->name, port);
    case RULE_ANY_HOST:
        return deny_of_name(policy, "", "_", port);
    case RULE_LOCALHOST:
        return deny_of_name(policy, "", "localhost", port);
    default:
        return deny_of_range(policy, &rule->prefix, port);
    }
}

static bool warn_if_denied(struct lint *lint, const struct rule *rule)
{
    struct port_list ports = lint_ports(rule);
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
        why = "no name may lead to loopback; write localhost:PORT";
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
    const struct lint_risk *risk = lint_rule_in(lint->policy, rule);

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
    struct port_list ports = lint_ports(rule);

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
    struct port_list ports = lint_ports(rule);
    const struct rule *deny = NULL;

    if (rule->kind != RULE_ADDRESS || prefix_classify(&rule->prefix) != ADDRESS_PUBLIC)
        return;
    for (size_t i = 0; !deny && i < ports.count; i++)
        deny = denials->on_port[ports.items[i]];
    if (!deny && rule->prefix.length ==
                     (address_is_v4(&rule->prefix.address) ? ADDRESS_V4_PREFIX_LENGTH : 0))
        deny = denials->on_all;
    if (deny && (lint_is_turn_of(lint, rule) || lint_is_turn_of(lint, deny)))
        lint_warn(lint, lint_at(rule, "address-bypass"),
                  "%s reads no name, so the deny rule %s does not stop a connection to it; allow "
                  "names instead, or deny the addresses too",
                  rule->text, deny->text);
}

bool lint_rules(struct lint *lint)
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
        if (!lint_is_turn_of(lint, rule)) {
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

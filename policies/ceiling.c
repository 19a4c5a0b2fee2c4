#include "policies/ceiling.h"

#include <errno.h>
#include <stdio.h>

#include "policies/address_class.h"
#include "policies/rule.h"

enum {
    PORT_HTTPS = 443
};

const struct ceiling *ceilings_find(const struct ceilings *ceilings, const char *key)
{
    CEILINGS_FOREACH(ceiling, ceilings)
        if (ceiling_has(ceiling, key))
            return ceiling;
    return NULL;
}

bool ceiling_refuse(const struct ceiling *ceiling, struct error *error, const char *format, ...)
{
    char subject[sizeof(error->message) / 2];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(subject, sizeof(subject), format, arguments);
    va_end(arguments);
    error_set(error, "%s is past the ceiling %s; do without it, or ask whoever keeps that file",
              subject, ceiling->path);
    error->code = EPERM;
    return false;
}

struct decision ceiling_decide(const struct ceiling *ceiling, const struct host *host,
                               uint16_t port)
{
    struct decision decision = policy_decide(ceiling->policy, host, port);

    return ceiling->bounds_hosts || decision.reason == REASON_DENY_RULE ? decision
                                                                        : (struct decision){0};
}

struct decision ceiling_vet(const struct ceiling *ceiling, const struct own_addresses *own,
                            const struct decision *allowed, const struct address *address,
                            uint16_t port)
{
    static const struct host localhost = {.is_address = true, .address = ADDRESS_LOOPBACK_V4};
    struct decision decision = policy_vet(ceiling->policy, own, allowed, address, port);

    if (ceiling->bounds_hosts || decision.reason == REASON_DENY_RULE)
        return decision;
    return address_is_host_loopback(address) ? ceiling_decide(ceiling, &localhost, port) : *allowed;
}

const struct ceiling *ceilings_refuse(const struct ceilings *ceilings, const struct host *host,
                                      uint16_t port)
{
    CEILINGS_FOREACH(ceiling, ceilings)
        if (ceiling_decide(ceiling, host, port).reason)
            return ceiling;
    return NULL;
}

const struct ceiling *ceilings_narrow(const struct ceilings *ceilings, const struct host *host,
                                      uint16_t port, struct decision *decision)
{
    CEILINGS_FOREACH(ceiling, ceilings) {
        struct decision most = ceiling_decide(ceiling, host, port);

        if (port == 0 || most.protocol == PROTOCOL_TCP)
            continue;
        if (decision->protocol != PROTOCOL_TCP && decision->protocol != most.protocol)
            return ceiling;
        decision->protocol = most.protocol;
        decision->inspects |= most.inspects;
    }
    return NULL;
}

enum mode ceilings_mode(const struct ceilings *ceilings, enum mode mode)
{
    CEILINGS_FOREACH(ceiling, ceilings)
        mode = MIN(mode, ceiling->policy->mode);
    return mode;
}

bool ceilings_guard_name(const struct ceilings *ceilings, const struct host *name, uint16_t port)
{
    CEILINGS_FOREACH(ceiling, ceilings) {
        struct decision most = ceiling_decide(ceiling, name, port);

        if (most.reason == REASON_DENY_RULE || most.inspects || most.budget)
            return true;
    }
    return false;
}

bool ceilings_guard_port(const struct ceilings *ceilings, uint16_t port)
{
    CEILINGS_FOREACH(ceiling, ceilings) {
        const struct policy *most = ceiling->policy;

        if ((policy_port_carries_names(most, port) || protocol_default(port) != PROTOCOL_TCP) &&
            (most->network.deny_count > 0 || policy_next_restricted(most, port, &(size_t){0})))
            return true;
    }
    return false;
}

const struct ceiling *ceilings_refuse_port(const struct ceilings *ceilings,
                                           struct port_mapping mapping)
{
    CEILINGS_FOREACH(ceiling, ceilings) {
        const struct ports *most = &ceiling->policy->publish;
        bool is_listed = !ceiling_has(ceiling, "network.publish");

        for (const struct port_mapping *item = most->items; item < most->items + most->count;
             item++)
            is_listed |= item->port == mapping.port && (!item->host_port || !mapping.host_port ||
                                                        item->host_port == mapping.host_port);
        if (!is_listed)
            return ceiling;
    }
    return NULL;
}

bool ceiling_lists_page(const struct ceiling *ceiling, const char *pattern)
{
    const struct strings *entries = &ceiling->policy->browser;
    AUTO_RULE struct rule page = {0};
    struct error ignored;

    if (!rule_parse(cursor_from_string(pattern), RULE_DENIES, &page, &ignored))
        return false;
    for (size_t i = 0; i < entries->count; i++) {
        AUTO_RULE struct rule entry = {0};

        if (rule_parse(cursor_from_string(entries->items[i]), RULE_DENIES, &entry, &ignored) &&
            rule_holds_pattern(&entry, &page) &&
            (entry.ports ? entry.ports[0] : PORT_HTTPS) ==
                (page.ports ? page.ports[0] : PORT_HTTPS))
            return true;
    }
    return false;
}

/* Tries a host of `pattern` on the ports of `rule`. */
static void try_sample(const struct ceilings *ceilings, const struct rule *rule,
                       const struct rule *pattern, struct fit *fit)
{
    struct port_list ports = rule_ports(rule);
    struct host host;

    if (!rule_sample(pattern, &host))
        return;
    for (size_t i = 0; i < ports.count; i++) {
        bool passes = true;

        CEILINGS_FOREACH(ceiling, ceilings) {
            struct decision most = ceiling_decide(ceiling, &host, ports.items[i]);
            /* A range may start at an address that no range admits, as 0.0.0.0/0 does. */
            bool is_refused = most.reason && (most.reason != REASON_PRIVATE_ADDRESS ||
                                              pattern->prefix.length == PREFIX_SINGLE);

            passes &= !is_refused;
            if (is_refused || (most.rule && !rule_holds_pattern(most.rule, rule)))
                fit->ceiling = fit->ceiling ?: ceiling;
        }
        fit->is_void &= !passes;
    }
}

/* Two patterns are either nested or apart, so whatever is left of one is some rule's pattern. */
struct fit ceilings_fit(const struct ceilings *ceilings, const struct rule *rule)
{
    struct fit fit = {.is_void = true};

    try_sample(ceilings, rule, rule, &fit);
    CEILINGS_FOREACH(ceiling, ceilings) {
        const struct network_policy *network = &ceiling->policy->network;

        for (size_t i = 0; rule->kind != RULE_EXACT && fit.is_void && i < network->allow_count; i++)
            if (rule_holds_pattern(rule, &network->allow[i]))
                try_sample(ceilings, rule, &network->allow[i], &fit);
    }
    fit.is_void &= fit.ceiling != NULL;
    return fit;
}

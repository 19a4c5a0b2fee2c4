/* What test_pack.c and fuzz_policy.c both require of a policy that has been packed and unpacked. */
#pragma once

#include "policies/decide.h"
#include "policies/load/load.h"
#include "policies/pack.h"

static inline uint16_t first_port(const struct rule *rule)
{
    return rule->port_count ? rule->ports[0] : 443;
}

/* A host that `rule` matches; false if its name would be too long. */
static inline bool host_under(const struct rule *rule, struct host *host)
{
    AUTO_BUFFER struct buffer name = buffer_make(2 * HOSTNAME_MAX);

    *host = host_from_address(&rule->prefix.address);
    if (!rule->name)
        return true;
    buffer_printf(&name, "%s%s", rule->kind == RULE_EXACT ? "" : "x.", rule->name);
    return host_parse(buffer_view(&name), host);
}

static inline bool decide_alike(const struct policy *a, const struct policy *b,
                                const struct rule *rule)
{
    struct decision x, y;
    struct host host;

    if (!host_under(rule, &host))
        return true;
    x = policy_decide(a, &host, first_port(rule));
    y = policy_decide(b, &host, first_port(rule));
    return x.reason == y.reason && x.protocol == y.protocol && x.is_private == y.is_private &&
           x.inspects == y.inspects && x.has_methods == y.has_methods &&
           x.has_paths == y.has_paths &&
           (x.budget ? y.budget && x.budget->upload == y.budget->upload : !y.budget) &&
           (x.rule ? y.rule && strcmp(x.rule->text, y.rule->text) == 0 : !y.rule);
}

static inline bool all_decide_alike(const struct policy *a, const struct policy *b)
{
    bool alike = true;

    for (size_t i = 0; i < a->network.allow_count; i++)
        alike &= decide_alike(a, b, &a->network.allow[i]);
    for (size_t i = 0; i < a->network.deny_count; i++)
        alike &= decide_alike(a, b, &a->network.deny[i]);
    for (size_t i = 0; i < a->role_count; i++)
        alike &= all_decide_alike(&a->roles[i].merged, policy_for_role(b, a->roles[i].name));
    return alike;
}

/* The keys that the gate does not enforce are named here, so a new key must be packed or named. */
static inline bool survives_packing(const struct policy *policy)
{
    AUTO_BUFFER struct buffer bytes = buffer_make(POLICY_TEXT_MAX), before = bytes, after = bytes;
    struct policy rest = *policy, *copy;
    struct error error;
    bool alike;

    rest.network.parent = NULL;
    rest.network.ca_files.count = rest.publish.count = 0;
    rest.filesystem = (struct filesystem_policy){0};
    rest.process = (struct process_policy){0};
    rest.ssh = (struct ssh_policy){0};
    rest.browser = (struct strings){0};
    rest.limits =
        (struct limits_policy){.connections = rest.limits.connections, .log = rest.limits.log};
    policy_format(&rest, &before);
    policy_pack(policy, &bytes);
    copy = policy_unpack(buffer_view(&bytes), &error);
    if (!copy)
        return false;
    policy_format(copy, &after);
    alike = strcmp(buffer_string(&before), buffer_string(&after)) == 0 &&
            all_decide_alike(policy, copy);
    policy_free(copy);
    return alike;
}

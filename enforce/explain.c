#include "enforce/explain.h"

#include <stdio.h>

#include "base/units.h"
#include "policies/address_class.h"
#include "policies/ceiling.h"
#include "policies/presets/presets.h"
#include "policies/rule.h"

/* It may hand out this machine's credentials, so no advice leads there. */
static bool is_guarded(const struct verdict *verdict)
{
    return verdict->host && verdict->host->is_address &&
           address_classify(&verdict->host->address) == ADDRESS_GUARDED;
}

static void append_why(const struct verdict *verdict, struct buffer *line)
{
    const struct rule *rule = verdict->decision.rule, *budget = verdict->decision.budget;

    if (verdict->address)
        buffer_printf(line, "it resolves to %s, ", address_format(verdict->address).text);
    switch (verdict->decision.reason) {
    case REASON_DENY_RULE:
        buffer_printf(line, "%s the deny rule %s", verdict->address ? "under" : "by", rule->text);
        break;
    case REASON_PORT:
        buffer_append_string(line, "allowed, but not on this port");
        break;
    case REASON_PRIVATE_ADDRESS:
        buffer_append_string(line, "which is not a public address");
        break;
    case REASON_RECORDS:
        buffer_append_string(line, "no rule for it lists ");
        records_format(verdict->records, line);
        buffer_append_string(line, " under records");
        break;
    case REASON_NO_NAME:
        buffer_append_string(line, "the connection names no host");
        break;
    case REASON_PROTOCOL:
        buffer_printf(line, "only %s is allowed on this port",
                      verdict->decision.protocol == PROTOCOL_TLS ? "TLS" : "plain HTTP");
        break;
    case REASON_WILDCARD_BUDGET:
        buffer_printf(line, "%s has spent its budget of %s for the hour", rule->text,
                      verdict->lacks_bytes ? "bytes" : "new names");
        break;
    case REASON_UPLOAD_BUDGET:
        buffer_printf(line, "it would take %s past its upload budget",
                      budget ? budget->text : "its rule");
        if (budget)
            buffer_printf(line, " of %s", size_format(budget->upload).text);
        break;
    case REASON_METHOD:
        buffer_append_string(line, "no rule for this host takes the method");
        break;
    case REASON_PATH:
        buffer_append_string(line, "no rule for this host takes the path with this method");
        break;
    case REASON_GIT_REF:
        buffer_append_string(line, "no rule for this host takes the push");
        break;
    case REASON_NO_SECRET:
        buffer_append_string(line, "a secret that the request needs has no value");
        break;
    case REASON_FOREIGN_CREDENTIAL:
        buffer_append_string(line, "the request carries a credential that is not the policy's");
        break;
    default:
        buffer_append_string(line, is_guarded(verdict) ? "a link-local or cloud metadata address"
                                                       : "not in the allowlist");
    }
}

static void append_command(const char *command, const char *operands, struct buffer *line)
{
    const char *flags = strstr(command, " --policy ") ?: command + strlen(command);
    const char *quote = operands[0] == '[' ? "'" : "";

    buffer_printf(line, "%.*s %s%s%s%s", (int)(flags - command), command, quote, operands, quote,
                  flags);
}

/* A query has no port, but its rule may have just one, or a ceiling may leave it no usual one. */
static uint16_t find_port(const struct verdict *verdict)
{
    const struct rule *rule = verdict->decision.rule;
    const struct ceiling *ceiling = !verdict->port && !rule && verdict->ceilings
                                        ? ceilings_refuse(verdict->ceilings, verdict->host, 443)
                                        : NULL;

    if (ceiling && (rule = ceiling_decide(ceiling, verdict->host, 0).rule))
        return rule->port_count > 0 ? rule->ports[0] : 0;
    return verdict->port ?: rule && rule->port_count == 1 ? rule->ports[0] : 0;
}

static void append_allow_localhost(const struct verdict *verdict, const char *command,
                                   struct buffer *line)
{
    uint16_t port = find_port(verdict);
    char rule[sizeof("localhost:65535")] = "localhost:PORT";

    if (port)
        snprintf(rule, sizeof(rule), "localhost:%u", port);
    if (port != FENCE_DNS_PORT && port != FENCE_TRANSPARENT_PORT && port != FENCE_PROXY_PORT)
        append_command(command, rule, line);
}

/* A name's rule covers 443 and 80 unless it says otherwise; an address's is kept to the one port.
 */
static void append_allow(const struct verdict *verdict, const char *command, struct buffer *line)
{
    const struct host *host = verdict->host;
    enum reason reason = verdict->decision.reason;
    uint16_t port = find_port(verdict);
    bool needs_port = host->is_address || reason == REASON_PORT || (port != 443 && port != 80) ||
                      (reason == REASON_WILDCARD_BUDGET && verdict->decision.rule->port_count > 0);
    struct host_text rule = host_format(host, needs_port ? port : 0);
    const struct preset *preset = preset_for_host(host, port ?: 443);
    enum address_class class = host->is_address ? address_classify(&host->address) : ADDRESS_PUBLIC;
    char use[64];

    if (policy_is_localhost(host)) {
        append_allow_localhost(verdict, command, line);
        return;
    }
    /* No rule can name the first two, and the last would read as an option. */
    if (class == ADDRESS_LOOPBACK || class == ADDRESS_UNUSABLE || rule.text[0] == '-')
        return;
    append_command(command, rule.text, line);
    /* An agent's preset would also pass its keys in. */
    if (!preset || preset->is_agent || reason == REASON_WILDCARD_BUDGET)
        return;
    snprintf(use, sizeof(use), "--use %s", preset->name);
    buffer_append_string(line, " (or its whole preset: ");
    append_command(command, use, line);
    buffer_append_string(line, ")");
}

/* What the rules say of the host, whatever then denied it. For a query, on its rule's first port.
 */
static struct decision find_admission(const struct verdict *verdict)
{
    const struct rule *rule = verdict->decision.rule;
    uint16_t port = verdict->port ?: rule ? rule_ports(rule).items[0] : 0;
    struct decision decision = {.reason = REASON_NOT_ALLOWED};

    if (verdict->policy)
        decision = policy_decide(verdict->policy, verdict->host, port);
    return decision.reason ? verdict->decision : decision;
}

/* A rule for the host itself takes a wildcard's place. Returns one with settings to lose, or NULL.
 */
static const struct rule *find_displaced(const struct verdict *verdict)
{
    const struct rule *rule = find_admission(verdict).rule;
    struct port_list ports = {&verdict->port, 1};

    if (!rule || rule->kind == RULE_EXACT)
        return NULL;
    if (!verdict->port)
        ports = rule_ports(rule);
    for (size_t i = 0; verdict->policy && i < ports.count; i++) {
        struct decision decision = policy_decide(verdict->policy, verdict->host, ports.items[i]);

        if (decision.ties || decision.is_private)
            return rule;
    }
    return rule->has_protocol || rule_is_restricted(rule) ? rule : NULL;
}

/* `setting` may be empty. A query's rule is for the ports of the one that let it be asked. */
static void append_map(const struct verdict *verdict, const char *setting, struct buffer *line)
{
    const struct rule *rule = verdict->decision.rule;
    struct port_list ports = {&verdict->port, verdict->port != 0};

    if (!verdict->port && rule)
        ports = (struct port_list){rule->ports, rule->port_count};
    buffer_printf(line, "{host: \"%s\"", host_format(verdict->host, 0).text);
    for (size_t i = 0; i < ports.count; i++)
        buffer_printf(line, "%s%u", i == 0 ? ", ports: [" : ", ", ports.items[i]);
    buffer_printf(line, "%s%s%s}", ports.count > 0 ? "]" : "", setting[0] ? ", " : "", setting);
}

/* False, with nothing added, if there is nothing to copy. */
static bool append_copy(const struct verdict *verdict, const char *setting, struct buffer *line)
{
    const struct rule *displaced = find_displaced(verdict);

    if (!displaced)
        return false;
    buffer_printf(line, "copy the rules for %s with ", displaced->text);
    append_map(verdict, setting, line);
    return true;
}

/* Tied rules add up, so this serves for a preset's rule too, which nobody can edit. */
static void append_addition(const struct verdict *verdict, const char *setting, struct buffer *line)
{
    buffer_append_string(line, "add ");
    append_map(verdict, setting, line);
    buffer_append_string(line, " to network.allow");
}

static void append_rule_with(const struct verdict *verdict, const char *setting,
                             struct buffer *line)
{
    if (!append_copy(verdict, setting, line))
        append_addition(verdict, setting, line);
}

static void append_request_rule(const struct verdict *verdict, struct buffer *line)
{
    const char *form = verdict->decision.reason == REASON_GIT_REF
                           ? "git: {repos: [REPOSITORY], push: [BRANCH]}"
                           : "methods: [METHOD], paths: [PATH]";

    if (append_copy(verdict, "", line))
        buffer_append_string(line, ", and ");
    append_addition(verdict, verdict->setting ?: form, line);
}

/* tcp loses a tie with any other protocol, and would end the checks of an inspected host. */
static void append_protocol_rule(const struct verdict *verdict, struct buffer *line)
{
    struct decision admission = find_admission(verdict);

    if (admission.inspects)
        return;
    if (admission.rule && admission.rule->kind == RULE_EXACT && admission.rule->has_protocol)
        buffer_printf(line, "set protocol: tcp for port %u in the rule %s", verdict->port,
                      admission.rule->text);
    else
        append_rule_with(verdict, "protocol: tcp", line);
}

/* A name that a rule spells out is free, but such a rule must say no more than the wildcard's. */
static void append_budget_remedy(const struct verdict *verdict, const char *command,
                                 struct buffer *line)
{
    const struct rule *rule = verdict->decision.rule;

    if (!rule) /* a report knows neither the rule nor the key */
        buffer_append_string(line, "raise network.wildcard_budget");
    else if (verdict->host->name.text[0] == '_' || find_displaced(verdict) ||
             (!verdict->port && rule->port_count > 1))
        buffer_printf(line, "raise network.wildcard_budget.%s",
                      verdict->lacks_bytes ? "bytes" : "names");
    else
        append_allow(verdict, command, line);
}

/* It ties with the rule that allows the name, and so opens no port and lifts no restriction. */
static void append_records_rule(const struct verdict *verdict, struct buffer *line)
{
    const struct rule *rule = verdict->decision.rule;

    /* What a mode stands in for has no source. */
    buffer_printf(line, "add {host: \"%s\", ",
                  rule->source ? rule->text : verdict->host->name.text);
    if (rule->port_count > 1)
        buffer_printf(line, "ports: [%u], ", rule->ports[0]);
    if (rule_is_private_by_default(rule) && !rule->is_private)
        buffer_append_string(line, "private: false, ");
    buffer_append_string(line, "records: [");
    records_format(verdict->records, line);
    buffer_append_string(line, "]} to network.allow");
}

static void append_remedy(const struct verdict *verdict, const char *command, struct buffer *line)
{
    switch (verdict->decision.reason) {
    case REASON_NOT_ALLOWED:
    case REASON_PORT:
    case REASON_NO_NAME:
        append_allow(verdict, command, line);
        break;
    case REASON_WILDCARD_BUDGET:
        append_budget_remedy(verdict, command, line);
        break;
    case REASON_DENY_RULE:
        buffer_append_string(line, "remove that rule");
        break;
    case REASON_PRIVATE_ADDRESS:
        if (verdict->private_would_pass)
            append_rule_with(verdict, "private: true", line);
        else if (verdict->address && address_is_host_loopback(verdict->address))
            append_allow_localhost(verdict, command, line);
        break;
    case REASON_RECORDS:
        if (verdict->records)
            append_records_rule(verdict, line);
        else /* a report knows neither the type nor the rule */
            buffer_append_string(line, "list the query's type under its rule's records");
        break;
    case REASON_PROTOCOL:
        append_protocol_rule(verdict, line);
        break;
    case REASON_UPLOAD_BUDGET:
        buffer_append_string(line, "raise that rule's upload");
        break;
    case REASON_METHOD:
    case REASON_PATH:
    case REASON_GIT_REF:
        append_request_rule(verdict, line);
        break;
    case REASON_FOREIGN_CREDENTIAL:
        buffer_append_string(line,
                             "send only the secret's placeholder, and only in the secret's header");
        break;
    default:
        break;
    }
}

void verdict_explain(const struct verdict *given, const char *allow_command, struct buffer *line)
{
    struct verdict enforced = *given, *verdict = &enforced;
    size_t without_remedy, before_remedy;

    enforced.decision.reason = verdict_cause(given);
    buffer_append_string(line, given->decision.reason ? "denied " : "would deny ");
    buffer_append_string(line, verdict->host ? host_format(verdict->host, verdict->port).text
                                             : "a request");
    buffer_append_string(line, " (");
    if (verdict->ceiling)
        buffer_printf(line, "past the ceiling %.200s: ", verdict->ceiling->path);
    if (verdict->why)
        buffer_append_string(line, verdict->why);
    else
        append_why(verdict, line);
    buffer_append_string(line, ")");

    if (is_guarded(verdict))
        return;
    if (given->decision.reason == REASON_CEILING) {
        buffer_append_string(line, "; no policy, flag or approval can lift that");
        return;
    }
    without_remedy = buffer_length(line);
    buffer_append_string(line, "; to allow it: ");
    before_remedy = buffer_length(line);
    if (verdict->remedy)
        buffer_append_string(line, verdict->remedy);
    else if (verdict->host)
        append_remedy(verdict, allow_command, line);
    if (buffer_length(line) == before_remedy)
        buffer_truncate(line, without_remedy);
    else if (verdict->decision.reason == REASON_LIMIT && verdict->ceilings &&
             verdict->ceilings->count > 0)
        buffer_append_string(line, ", if the ceiling leaves room");
}

#include "enforce/explain.h"

#include "base/units.h"
#include "policies/address_class.h"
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
        buffer_printf(line, "%s has spent its budget of new names for the hour", rule->text);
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
    case REASON_FOREIGN_CREDENTIAL:
        buffer_append_string(line, "the request carries a credential that is not the policy's");
        break;
    default:
        buffer_append_string(line, is_guarded(verdict) ? "a link-local or cloud metadata address"
                                                       : "not in the allowlist");
    }
}

/* A query has no port, but its rule may have just one. */
static void append_allow_localhost(const struct verdict *verdict, const char *command,
                                   struct buffer *line)
{
    const struct rule *rule = verdict->decision.rule;
    uint16_t port = verdict->port ?: rule && rule->port_count == 1 ? rule->ports[0] : 0;
    const char *flags = strstr(command, " --policy ") ?: command + strlen(command);

    buffer_printf(line, "%.*s localhost:", (int)(flags - command), command);
    if (port)
        buffer_printf(line, "%u%s", port, flags);
    else
        buffer_printf(line, "PORT%s", flags);
}

/* A name's rule covers 443 and 80 unless it says otherwise; an address's is kept to the one port.
 */
static void append_allow(const struct verdict *verdict, const char *command, struct buffer *line)
{
    const struct host *host = verdict->host;
    bool needs_port = host->is_address || verdict->decision.reason == REASON_PORT ||
                      (verdict->port != 443 && verdict->port != 80);
    struct host_text rule = host_format(host, needs_port ? verdict->port : 0);
    const char *quote = rule.text[0] == '[' ? "'" : "";
    const char *flags = strstr(command, " --policy ") ?: command + strlen(command);
    const struct preset *preset = preset_for_host(host, verdict->port);

    if (!host->is_address && policy_is_localhost(host)) {
        append_allow_localhost(verdict, command, line);
        return;
    }
    /* It would read as an option. */
    if (rule.text[0] == '-')
        return;
    buffer_printf(line, "%.*s %s%s%s%s", (int)(flags - command), command, quote, rule.text, quote,
                  flags);
    if (preset)
        buffer_printf(line, " (or its whole preset: %.*s --use %s%s)", (int)(flags - command),
                      command, preset->name, flags);
}

static void append_rule_with(const struct verdict *verdict, const char *setting,
                             struct buffer *line)
{
    buffer_printf(line, "add {host: \"%s\", ", host_format(verdict->host, 0).text);
    if (verdict->port)
        buffer_printf(line, "ports: [%u], ", verdict->port);
    buffer_printf(line, "%s} to network.allow", setting);
}

/* Tied rules add up, so this serves for a preset's rule too, which nobody can edit. */
static void append_request_rule(const struct verdict *verdict, struct buffer *line)
{
    const struct rule *rule = verdict->decision.rule;

    /* A rule for the host itself would take the place of a wildcard's, and not add to it. */
    if (rule && rule->kind != RULE_EXACT)
        buffer_printf(line, "add it to the %s of the rule %s",
                      verdict->decision.reason == REASON_METHOD ? "methods" : "paths", rule->text);
    else
        append_rule_with(verdict, "methods: [METHOD], paths: [PATH]", line);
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
    case REASON_WILDCARD_BUDGET:
        append_allow(verdict, command, line);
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
        append_rule_with(verdict, "protocol: tcp", line);
        break;
    case REASON_UPLOAD_BUDGET:
        buffer_append_string(line, "raise that rule's upload");
        break;
    case REASON_METHOD:
    case REASON_PATH:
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

    enforced.decision.reason = verdict_reason(given);
    buffer_append_string(line, given->decision.reason ? "denied " : "would deny ");
    buffer_append_string(line, verdict->host ? host_format(verdict->host, verdict->port).text
                                             : "a request");
    buffer_append_string(line, " (");
    if (verdict->why)
        buffer_append_string(line, verdict->why);
    else
        append_why(verdict, line);
    buffer_append_string(line, ")");

    if (is_guarded(verdict))
        return;
    without_remedy = buffer_length(line);
    buffer_append_string(line, "; to allow it: ");
    before_remedy = buffer_length(line);
    if (verdict->remedy)
        buffer_append_string(line, verdict->remedy);
    else if (verdict->host)
        append_remedy(verdict, allow_command, line);
    if (buffer_length(line) == before_remedy)
        buffer_truncate(line, without_remedy);
}

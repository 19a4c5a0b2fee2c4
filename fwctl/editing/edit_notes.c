#include "fwctl/editing/edit_notes.h"

#include <stdio.h>

#include "fwctl/say.h"
#include "policies/decide.h"
#include "policies/tools/editor.h"
#include "policies/tools/lint.h"

static bool note_other_ports(const struct policy *policy, const struct hostname *name,
                             uint16_t port)
{
    const struct network_policy *network = &policy->network;

    for (size_t i = 0; i < network->allow_count; i++) {
        const struct rule *rule = &network->allow[i];

        if (rule_limits_requests(rule) && !rule->is_fallback && rule_holds_name(rule, name)) {
            say(rule->git_repos.count > 0
                    ? "the git rule %s (%s:%u) does not bind port %u; `fwctl check` says if any "
                      "branch can then be pushed"
                    : "the methods and paths of the rule %s (%s:%u) do not bind port %u; to have "
                      "them do so, add it to that rule's ports",
                rule->text, rule->source, rule->line, port);
            return true;
        }
    }
    return false;
}

/* True if there was something to say. */
static bool note_port(const struct policy *policy, const char *item, const struct host *host,
                      uint16_t port)
{
    struct decision decision = policy_decide(policy, host, port);
    const struct rule *rule = decision.rule, *wildcard;

    if (decision.reason == REASON_DENY_RULE) {
        say("the deny rule %s (%s:%u) still beats %s", rule->text, rule->source, rule->line, item);
        return true;
    }
    if (decision.ties) {
        say("this does not lift the restrictions of the rule %s (%s:%u); `fwctl explain` shows "
            "them",
            rule->text, rule->source, rule->line);
        return true;
    }
    if (host->is_address)
        return false;
    wildcard = lint_overridden(policy, &host->name, port);
    if (wildcard)
        say("%s is more specific than %s (%s:%u), whose restrictions no longer bind it", item,
            wildcard->text, wildcard->source, wildcard->line);
    return wildcard || note_other_ports(policy, &host->name, port);
}

void edit_note_allowed(const struct policy *policy, const char *item)
{
    static const uint16_t usual_ports[] = {443, 80};
    AUTO_RULE struct rule rule = {0};
    struct error error;
    struct host host;

    if (!editor_read_rule(item, EDITOR_ALLOW, &rule, &error) || !rule_sample(&rule, &host))
        return;
    for (size_t i = 0; i < (rule.ports ? rule.port_count : ARRAY_SIZE(usual_ports)); i++)
        if (note_port(policy, item, &host, rule.ports ? rule.ports[i] : usual_ports[i]))
            return;
}

static bool has_same_host(const struct rule *a, const struct rule *b)
{
    if (a->kind != b->kind)
        return false;
    if (a->kind == RULE_ADDRESS)
        return a->prefix.length == b->prefix.length &&
               address_equal(&a->prefix.address, &b->prefix.address);
    return !a->name || strcmp(a->name, b->name) == 0;
}

static void note_left(const struct rule *rules, size_t count, const char *list,
                      const struct rule *removed)
{
    for (size_t i = 0; i < count; i++) {
        const struct rule *rule = &rules[i];

        if (!has_same_host(rule, removed))
            continue;
        if (strncmp(rule->source, "preset ", strlen("preset ")) == 0)
            say("the %s rule %s comes from %s; remove the preset, or use `fwctl deny`", list,
                rule->text, rule->source);
        else
            say("the %s rule %s is still at %s:%u", list, rule->text, rule->source, rule->line);
    }
}

void edit_note_removed(const struct policy *policy, const char *item)
{
    AUTO_RULE struct rule rule = {0};
    struct error error;
    char preset[80];

    snprintf(preset, sizeof(preset), "preset %s", item);
    if (strings_contain(&policy->sources, preset))
        say("%s is still used, by another file or preset", preset);
    if (!editor_read_rule(item, EDITOR_DENY, &rule, &error))
        return;
    note_left(policy->network.allow, policy->network.allow_count, "allow", &rule);
    note_left(policy->network.deny, policy->network.deny_count, "deny", &rule);
    if (policy->role_count > 0)
        say("the rules of roles were left as they are; edit those by hand");
}

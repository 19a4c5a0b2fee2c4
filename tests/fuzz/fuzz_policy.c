/* A policy: the gate, which gets it as policy_format writes it, decides as the loader would. */
#include "policies/decide.h"
#include "policies/tools/editor.h"
#include "tests/fuzz/support/fuzz.h"

static void compare_decisions(const struct policy *a, const struct policy *b,
                              const struct rule *rule)
{
    struct host host = host_from_address(&rule->prefix.address);
    uint16_t port = rule->port_count ? rule->ports[0] : 443;
    struct decision first, second;
    SCRATCH(name);

    if (rule->name) {
        buffer_printf(&name, "%s%s", rule->kind == RULE_EXACT ? "" : "x.", rule->name);
        if (!host_parse(buffer_view(&name), &host))
            return;
    }
    first = policy_decide(a, &host, port);
    second = policy_decide(b, &host, port);
    assert(first.reason == second.reason && first.protocol == second.protocol);
    assert(first.is_private == second.is_private && first.inspects == second.inspects);
    assert(first.has_methods == second.has_methods && first.has_paths == second.has_paths);
    assert(first.reason || strcmp(first.rule->text, second.rule->text) == 0);
    if (rule->name && rule >= a->network.deny && rule < a->network.deny + a->network.deny_count)
        assert(first.reason != REASON_NONE);
}

/* An edit that succeeds leaves a policy that loads, and has what was added. */
static void check_editing(struct cursor text)
{
    CLEANUP(strings_free) struct strings items = {0};
    AUTO_EDITOR struct editor editor = {0};
    struct policy *policy;
    struct error error;
    SCRATCH(edited);

    assert(strings_add(&items, "added.example"));
    if (!editor_open(&editor, text, &error) || !editor_add(&editor, EDITOR_DENY, &items, &error))
        return;
    assert(editor_has(&editor, EDITOR_DENY, "added.example"));
    editor_write(&editor, &edited);
    policy = policy_parse(buffer_view(&edited), &error);
    assert(policy && policy->network.deny_count > 0);
    policy_free(policy);
    if (editor_remove(&editor, EDITOR_ALLOW, "a.example", &error))
        assert(!editor_has(&editor, EDITOR_ALLOW, "a.example"));
}

void fuzz(struct cursor input)
{
    struct error error = {0};
    struct policy *policy = policy_parse(input, &error), *again;
    SCRATCH(text);
    SCRATCH(second);

    if (!policy) {
        assert(error.message[0] && !strpbrk(error.message, "\x1b\r\n"));
        return;
    }
    policy_format(policy, &text);
    again = must_parse_policy(buffer_string(&text));
    policy_format(again, &second);
    assert(same(buffer_view(&text), buffer_view(&second)) && is_utf8(buffer_view(&text)));
    for (size_t i = 0; i < policy->network.allow_count; i++)
        compare_decisions(policy, again, &policy->network.allow[i]);
    for (size_t i = 0; i < policy->network.deny_count; i++)
        compare_decisions(policy, again, &policy->network.deny[i]);
    policy_free(policy);
    policy_free(again);
    check_editing(input);
}

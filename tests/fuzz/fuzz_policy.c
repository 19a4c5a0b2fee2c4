/* A policy says and decides the same once it is formatted, or packed for the gate. */
#include "policies/tools/editor.h"
#include "tests/fuzz/support/fuzz.h"
#include "tests/unit/policies/packed.h"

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
    assert(all_decide_alike(policy, again) && survives_packing(policy));
    for (size_t i = 0; i < policy->network.deny_count; i++) {
        const struct rule *rule = &policy->network.deny[i];
        struct host host;

        if (host_under(rule, &host) && rule->name)
            assert(policy_decide(policy, &host, first_port(rule)).reason != REASON_NONE);
    }
    policy_free(policy);
    policy_free(again);
    check_editing(input);
}

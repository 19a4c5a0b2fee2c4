#include "enforce/budget.h"

#include "policies/decide.h"
#include "policies/load/load.h"
#include "tests/unit/support/bytes.h"

enum {
    START = 5000,
    HOUR_LATER = START + BUDGET_WINDOW_MS
};

struct step {
    const char *name;
    uint64_t now;
    uint16_t port;
    bool passes;
};

static void play(const struct step *steps, size_t count)
{
    static struct budgets budgets;
    struct error error;

    memset(&budgets, 0, sizeof(budgets));
    for (size_t i = 0; i < count; i++) {
        /* Loaded again for each step, since budgets outlive a policy. */
        struct policy *policy = policy_parse(
            BYTES("network:\n  wildcard_budget: {names: 2, bytes: 10}\n  allow: ['*.a.example', "
                  "'*.a.example:22', '**.b.example', exact.a.example, '**:8443']\n"),
            &error);
        struct decision decision;
        struct host host;

        assert_non_null(policy);
        assert_true(host_parse(cursor_from_string(steps[i].name), &host));
        decision = policy_decide(policy, &host, steps[i].port);
        assert_int_equal(decision.reason, REASON_NONE);
        if (budgets_charge(&budgets, policy, decision.rule, &host.name, 0, steps[i].now) !=
            steps[i].passes)
            fail_msg("step %zu, %s", i, steps[i].name);
        policy_free(policy);
    }
}

static void each_wildcard_admits_so_many_new_names_an_hour(UNUSED void **state)
{
    static const struct step steps[] = {
        {"a.a.example", START, 443, true},       {"a.a.example", START, 443, true},
        {"b.a.example", START, 443, true},       {"c.a.example", START, 443, false},
        {"c.a.example", START, 22, false},       {"a.a.example", START, 22, true},
        {"c.b.example", START, 443, true},       {"c.a.example", HOUR_LATER - 1, 443, false},
        {"c.a.example", HOUR_LATER, 443, true},  {"d.a.example", HOUR_LATER, 443, true},
        {"e.a.example", HOUR_LATER, 443, false}, {"b.a.example", HOUR_LATER, 443, true},
    };

    play(steps, ARRAY_SIZE(steps));
}

static void only_chosen_bytes_count_and_a_refusal_costs_nothing(UNUSED void **state)
{
    static const struct step steps[] = {
        {"elevenbytes.b.example", 0, 443, false},
        {"six.by.b.example", 0, 443, true},
        {"fiveb.b.example", 0, 443, false},
        {"four.b.example", 0, 443, true},
    };

    play(steps, ARRAY_SIZE(steps));
}

static void exact_rules_and_the_rule_for_every_host_are_free(UNUSED void **state)
{
    static const struct step steps[] = {
        {"a.a.example", START, 443, true},
        {"b.a.example", START, 443, true},
        {"exact.a.example", START, 443, true},
        {"more-than-ten-bytes.example", START, 8443, true},
    };

    play(steps, ARRAY_SIZE(steps));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_wildcard_admits_so_many_new_names_an_hour),
        cmocka_unit_test(only_chosen_bytes_count_and_a_refusal_costs_nothing),
        cmocka_unit_test(exact_rules_and_the_rule_for_every_host_are_free),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

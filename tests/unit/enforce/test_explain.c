#include "enforce/explain.h"

#include "tests/unit/support/bytes.h"

#define TO_ALLOW "; to allow it: "

static void assert_explained(struct verdict verdict, const char *host_text, const char *expected)
{
    struct host host;
    SCRATCH(line);

    if (host_text) {
        assert_true(host_parse(cursor_from_string(host_text), &host));
        verdict.host = &host;
    }
    verdict_explain(&verdict, "fwctl allow", &line);
    assert_text(buffer_view(&line), expected);
}

static void a_denial_says_what_why_and_what_would_allow_it(UNUSED void **state)
{
    static const struct {
        const char *host;
        uint16_t port;
        enum reason reason;
        const char *line;
    } cases[] = {
        {"a.example", 0, REASON_NOT_ALLOWED,
         "denied a.example (not in the allowlist)" TO_ALLOW "fwctl allow a.example"},
        {"a.example", 443, REASON_NOT_ALLOWED,
         "denied a.example:443 (not in the allowlist)" TO_ALLOW "fwctl allow a.example"},
        {"a.example", 22, REASON_NOT_ALLOWED,
         "denied a.example:22 (not in the allowlist)" TO_ALLOW "fwctl allow a.example:22"},
        {"localhost", 80, REASON_NOT_ALLOWED,
         "denied localhost:80 (not in the allowlist)" TO_ALLOW "fwctl allow localhost:80"},
        {"::1", 5432, REASON_NOT_ALLOWED,
         "denied [::1]:5432 (not in the allowlist)" TO_ALLOW "fwctl allow localhost:5432"},
        {"224.0.0.1", 80, REASON_NOT_ALLOWED, "denied 224.0.0.1:80 (not in the allowlist)"},
        {"a.example", 80, REASON_PORT,
         "denied a.example:80 (allowed, but not on this port)" TO_ALLOW "fwctl allow a.example:80"},
        {"2001:db8::1", 443, REASON_NO_NAME,
         "denied [2001:db8::1]:443 (the connection names no host)" TO_ALLOW
         "fwctl allow '[2001:db8::1]:443'"},
        {"a.example", 443, REASON_DENY_RULE,
         "denied a.example:443 (by the deny rule *.example)" TO_ALLOW "remove that rule"},
        {"a.example", 0, REASON_WILDCARD_BUDGET,
         "denied a.example (*.example has spent its budget of new names for the hour)" TO_ALLOW
         "fwctl allow a.example"},
        {"a.example", 443, REASON_PROTOCOL,
         "denied a.example:443 (only TLS is allowed on this port)" TO_ALLOW
         "add {host: \"a.example\", ports: [443], protocol: tcp} to network.allow"},
        {"169.254.169.254", 80, REASON_NOT_ALLOWED,
         "denied 169.254.169.254:80 (a link-local or cloud metadata address)"},
        {"fd00:42::42", 443, REASON_NO_NAME,
         "denied [fd00:42::42]:443 (the connection names no host)"},
    };
    const struct rule rule = {.text = (char[]){"*.example"}};

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_explained(
            (struct verdict){.decision = {cases[i].reason, &rule, .protocol = PROTOCOL_TLS},
                             .port = cases[i].port},
            cases[i].host, cases[i].line);
}

static void private_is_offered_only_where_it_would_help(UNUSED void **state)
{
#define WHY "denied a.example (it resolves to 10.0.0.1, which is not a public address)"
    const struct address address = ADDRESS_V4(10, 0, 0, 1);
    struct verdict verdict = {.decision.reason = REASON_PRIVATE_ADDRESS, .address = &address};

    assert_explained(verdict, "a.example", WHY);
    verdict.private_would_pass = true;
    assert_explained(verdict, "a.example",
                     WHY TO_ALLOW "add {host: \"a.example\", private: true} to network.allow");
}

static void a_caller_may_give_its_own_words(UNUSED void **state)
{
    struct verdict verdict = {.decision.reason = REASON_NOT_ALLOWED, .why = "why"};

    assert_explained(verdict, NULL, "denied a request (why)");
    verdict.remedy = "how";
    assert_explained(verdict, "a.example", "denied a.example (why)" TO_ALLOW "how");
    verdict.remedy = "";
    assert_explained(verdict, "a.example", "denied a.example (why)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_denial_says_what_why_and_what_would_allow_it),
        cmocka_unit_test(private_is_offered_only_where_it_would_help),
        cmocka_unit_test(a_caller_may_give_its_own_words),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

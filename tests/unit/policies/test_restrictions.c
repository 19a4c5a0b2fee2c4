/* Verdicts under restricted rules and secrets, and the accounts of upload budgets. */
#include "enforce/explain.h"
#include "enforce/uploads.h"
#include "policies/load/change.h"
#include "tests/unit/support/policy.h"

#define ALLOW(rules)  "network: {allow: [" rules "]}\n"
#define A(settings)   "{host: a.example, " settings "}"
#define SECRET(hosts) "secrets: [{env: K, hosts: [" hosts "]}]\n"

static struct host host_of(const char *text)
{
    struct host host;

    assert_true(host_parse(cursor_from_string(text), &host));
    return host;
}

static void ties_settle_protocol_inspection_and_budget(UNUSED void **state)
{
    static const struct {
        const char *policy;
        uint16_t port;
        bool inspects;
        enum protocol protocol;
        uint64_t upload;
    } rows[] = {
        {ALLOW("a.example"), 443, false, PROTOCOL_TLS, 0},
        {ALLOW("a.example, " A("inspect: true")), 443, true, PROTOCOL_TLS, 0},
        {ALLOW(A("methods: [GET]")), 80, true, PROTOCOL_HTTP, 0},
        {ALLOW(A("methods: [GET], upload: 1")), 0, false, PROTOCOL_TLS, 0},
        {ALLOW(A("ports: [9], paths: [/]")), 9, true, PROTOCOL_TLS, 0},
        {ALLOW(A("protocol: tcp, upload: 5") "," A("inspect: true")), 443, true, PROTOCOL_TLS, 5},
        {ALLOW(A("ports: [9], upload: 5") ", https://a.example:9"), 9, false, PROTOCOL_TLS, 5},
        {ALLOW(A("upload: 9") "," A("upload: 5") "," A("upload: 7")), 443, false, PROTOCOL_TLS, 5},
        {ALLOW("a.example, {host: '*.example', inspect: true}"), 443, false, PROTOCOL_TLS, 0},
        {ALLOW("a.example") SECRET("'**.example'"), 443, true, PROTOCOL_TLS, 0},
        {ALLOW("'**'") SECRET("a.example:443"), 443, true, PROTOCOL_TLS, 0},
        {ALLOW("a.example") SECRET("a.example:8443"), 443, false, PROTOCOL_TLS, 0},
        {ALLOW("a.example:22") SECRET("a.example"), 22, false, PROTOCOL_TCP, 0},
    };
    struct host host = host_of("a.example");

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        struct policy *policy = parse(rows[i].policy);
        struct decision decision = policy_decide(policy, &host, rows[i].port);

        if (decision.reason || decision.inspects != rows[i].inspects ||
            decision.protocol != rows[i].protocol ||
            (decision.budget ? decision.budget->upload : 0) != rows[i].upload)
            fail_msg("%s", rows[i].policy);
        policy_free(policy);
    }
}

static void method_and_path_pairs_add_up(UNUSED void **state)
{
    static const struct {
        const char *method, *path;
        enum reason reason;
    } rows[] = {
        {"GET", "/r/a/b", REASON_NONE}, {"HEAD", "/r/", REASON_NONE},
        {"POST", "/w", REASON_NONE},    {"OPTIONS", "/any", REASON_NONE},
        {"POST", "/r/a", REASON_PATH},  {"GET", "/w", REASON_PATH},
        {"GET", "/R/a", REASON_PATH},   {"PUT", "/w", REASON_METHOD},
        {"get", "/r/a", REASON_METHOD},
    };
    struct policy *policy = parse("network:\n allow:\n - a.example\n"
                                  " - {host: a.example, upload: 1}\n"
                                  " - {host: a.example, inspect: true}\n"
                                  " - {host: a.example, methods: [get, HEAD], paths: [/r/**]}\n"
                                  " - {host: a.example:443, methods: [POST], paths: [/w]}\n"
                                  " - {host: a.example, methods: [OPTIONS]}\n");
    struct host host = host_of("a.example");
    struct decision allowed = policy_decide(policy, &host, 443);

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        if (policy_decide_request(&allowed, cursor_from_string(rows[i].method),
                                  cursor_from_string(rows[i].path))
                .reason != rows[i].reason)
            fail_msg("%s %s", rows[i].method, rows[i].path);
    policy_free(policy);
}

static void a_secret_is_for_its_hosts_and_grants_nothing(UNUSED void **state)
{
    static const struct {
        const char *host;
        uint16_t port;
        bool is_for;
    } rows[] = {
        {"a.example", 9, true},     {"x.a.example", 9, false},     {"x.b.example", 443, true},
        {"x.b.example", 80, false}, {"x.y.b.example", 443, false}, {"x.y.c.example", 1, true},
        {"c.example", 1, false},    {"xc.example", 1, false},      {"192.0.2.1", 443, false},
    };
    struct policy *policy = parse(SECRET("a.example, '*.b.example:443', '**.c.example'"));

    assert_true(policy_inspects(policy));
    assert_string_equal(policy->secrets.items[0].placeholder, "fwctl-placeholder-K");
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        struct host host = host_of(rows[i].host);

        assert_int_equal(secret_is_for(policy->secrets.items, &host, rows[i].port), rows[i].is_for);
        assert_int_equal(policy_has_secret(policy, &host, rows[i].port), rows[i].is_for);
        assert_int_equal(policy_decide(policy, &host, rows[i].port).reason, REASON_NOT_ALLOWED);
    }
    policy_free(policy);
}

static void restricted_patterns_are_listed_once(UNUSED void **state)
{
    static const struct {
        uint16_t port;
        const char *names;
    } rows[] = {{443, "ac"}, {22, "bac"}, {9, "acd"}, {0, "bacd"}};
    struct policy *policy = parse("network: {allow: [z, {host: a, inspect: true}, {host: a, "
                                  "upload: 1}, {host: b:22, upload: 1},"
                                  " {host: 192.0.2.1, upload: 1}]}\n" SECRET("a, c, d:9"));

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        AUTO_BUFFER struct buffer names = buffer_make(16);
        const struct rule *rule;
        size_t place = 0;

        while ((rule = policy_next_restricted(policy, rows[i].port, &place)))
            buffer_append_string(&names, rule->name);
        assert_string_equal(buffer_string(&names), rows[i].names);
    }
    policy_free(policy);
}

static void secrets_are_the_gates_to_reload(UNUSED void **state)
{
    struct policy *plain = parse(ALLOW(A("upload: 1"))), *keyed = parse(SECRET("a.example"));
    struct host host = host_of("a.example");

    assert_false(policy_inspects(plain));
    assert_false(policy_launcher_keys_differ(plain, keyed));
    policy_swap_gate_keys(plain, keyed);
    policy_free(keyed);
    assert_true(policy_has_secret(plain, &host, 443));
    policy_free(plain);
}

static void a_spent_budget_names_its_rule_and_size(UNUSED void **state)
{
    AUTO_BUFFER struct buffer line = buffer_make(256);
    struct policy *policy = parse(ALLOW("{host: '*.example', upload: 10MiB}"));
    struct host host = host_of("a.example");
    struct verdict denial = {
        .decision = policy_decide(policy, &host, 443), .host = &host, .port = 443};

    denial.decision.reason = REASON_UPLOAD_BUDGET;
    verdict_explain(&denial, "fwctl allow", &line);
    assert_string_equal(buffer_string(&line),
                        "denied a.example:443 (it would take *.example past its upload "
                        "budget of 10 MiB); to allow it: raise that rule's upload");
    policy_free(policy);
}

static void accounts_follow_pattern_ports_and_client(UNUSED void **state)
{
    static struct uploads uploads;
    struct policy *policy =
        parse(ALLOW(A("upload: 1") "," A("upload: 2") "," A("ports: [1, 2], upload: 1")));
    const struct rule *rules = policy->network.allow;
    struct upload_account *first = uploads_account(&uploads, &rules[0], 0, 20);

    assert_ptr_equal(uploads_account(&uploads, &rules[1], 0, 10), first);
    assert_ptr_not_equal(uploads_account(&uploads, &rules[2], 0, 10), first);
    for (uint64_t client = 1; client <= UPLOAD_ACCOUNTS_MAX - 2; client++)
        uploads_account(&uploads, &rules[0], client, client % 2 ? 20 : 10)->spent = client;
    assert_null(uploads_account(&uploads, &rules[2], 1, 10));
    assert_ptr_equal(uploads_account(&uploads, &rules[0], 0, 10), first);

    uploads_expire(&uploads, 15);
    assert_int_equal(uploads.count, UPLOAD_ACCOUNTS_MAX / 2);
    for (uint64_t client = 1; client <= UPLOAD_ACCOUNTS_MAX - 2; client++)
        assert_int_equal(uploads_account(&uploads, &rules[0], client, 30)->spent,
                         client % 2 ? client : 0);
    policy_free(policy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ties_settle_protocol_inspection_and_budget),
        cmocka_unit_test(method_and_path_pairs_add_up),
        cmocka_unit_test(a_secret_is_for_its_hosts_and_grants_nothing),
        cmocka_unit_test(restricted_patterns_are_listed_once),
        cmocka_unit_test(secrets_are_the_gates_to_reload),
        cmocka_unit_test(a_spent_budget_names_its_rule_and_size),
        cmocka_unit_test(accounts_follow_pattern_ports_and_client),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

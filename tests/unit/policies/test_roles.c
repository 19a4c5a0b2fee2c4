/* Roles and revoked names: their verdicts, their limits, and what a reload makes of them. */
#include "policies/decide.h"
#include "policies/load/change.h"
#include "tests/unit/support/policy.h"

static void assert_refused(const char *text, const char *words)
{
    struct error error;

    assert_null(policy_parse(cursor_from_string(text), &error));
    if (!strstr(error.message, words))
        fail_msg("%.80s drew %s", text, error.message);
}

static struct decision decide(const struct policy *policy, const char *role, const char *name)
{
    struct host host;

    assert_true(host_parse(cursor_from_string(name), &host));
    return policy_decide(policy_for_role(policy, role), &host, 443);
}

static void a_role_adds_rules_for_itself_alone(UNUSED void **state)
{
    static const struct {
        const char *role, *host;
        enum reason reason;
    } rows[] = {
        {"", "shared.example", REASON_NONE},         {"", "ci.example", REASON_NOT_ALLOWED},
        {"ci", "shared.example", REASON_NONE},       {"ci", "ci.example", REASON_NONE},
        {"ci", "banned.example", REASON_DENY_RULE},  {"CI", "ci.example", REASON_NOT_ALLOWED},
        {"audit", "ci.example", REASON_NOT_ALLOWED}, {"audit", "shared.example", REASON_DENY_RULE},
        {"idle", "shared.example", REASON_NONE},
    };
    struct policy *policy = parse("roles:\n"
                                  "  ci: {allow: [ci.example, banned.example]}\n"
                                  "  idle:\n"
                                  "  audit: {deny: [shared.example]}\n"
                                  "network: {allow: [shared.example], deny: [banned.example]}");

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        if (decide(policy, rows[i].role, rows[i].host).reason != rows[i].reason)
            fail_msg("%s for \"%s\"", rows[i].host, rows[i].role);
    assert_ptr_equal(policy_for_role(policy, "unlisted"), policy);
    policy_free(policy);
}

static enum reason request(const struct policy *policy, const char *role, const char *method)
{
    struct decision allowed = decide(policy, role, "a.example");

    return policy_decide_request(&allowed, cursor_from_string(method), cursor_from_string("/"))
        .reason;
}

static void restrictions_tie_across_both_lists(UNUSED void **state)
{
    struct policy *policy =
        parse("network: {allow: [{host: a.example, methods: [GET], upload: 5}]}\n"
              "roles:\n"
              "  plain: {allow: [a.example]}\n"
              "  writer: {allow: [{host: a.example, methods: [POST], upload: 9}]}");

    assert_int_equal(request(policy, "plain", "POST"), REASON_METHOD);
    assert_int_equal(request(policy, "writer", "POST"), REASON_NONE);
    assert_int_equal(request(policy, "writer", "GET"), REASON_NONE);
    assert_int_equal(decide(policy, "writer", "a.example").budget->upload, 5);
    policy_free(policy);
}

static void a_role_alone_can_need_inspection(UNUSED void **state)
{
    struct policy *plain = parse("roles: {a: {allow: [a.example]}}");
    struct policy *policy = parse("roles: {a: , b: {allow: [{host: a.example, inspect: true}]}}");

    assert_false(policy_inspects(plain));
    assert_true(policy_inspects(policy));
    policy_free(plain);
    policy_free(policy);
}

static void a_reload_moves_roles_and_revoked_names(UNUSED void **state)
{
    struct policy *live = parse("roles: {ci: {allow: [old.example]}}\nrevoked: [a]");
    struct policy *next = parse("roles: {ci: {allow: [new.example]}}\nrevoked: [z, b, m]");

    assert_false(policy_has_launcher_keys(next));
    policy_swap_gate_keys(live, next);
    policy_free(next);
    assert_int_equal(decide(live, "ci", "new.example").reason, REASON_NONE);
    assert_int_equal(decide(live, "ci", "old.example").reason, REASON_NOT_ALLOWED);
    assert_true(policy_revokes(live, "b") && policy_revokes(policy_for_role(live, "ci"), "z"));
    assert_false(policy_revokes(live, "a") || policy_revokes(live, "B"));
    policy_free(live);
}

static void a_change_names_its_role(UNUSED void **state)
{
    struct policy *before = parse("roles: {a: {allow: [x.example]}}");
    struct policy *after = parse("roles: {b: {allow: [x.example]}}\nrevoked: [c]");
    AUTO_BUFFER struct buffer old = buffer_make(4096), new = buffer_make(4096);
    CLEANUP(strings_free) struct strings added = {0};

    policy_format(before, &old);
    policy_format(after, &new);
    assert_true(policy_text_subtract(buffer_view(&new), buffer_view(&old), &added));
    assert_int_equal(added.count, 2);
    assert_string_equal(added.items[0], "roles.b.allow: x.example");
    assert_string_equal(added.items[1], "revoked: c");
    policy_free(before);
    policy_free(after);
}

static void names_are_short_and_plain(UNUSED void **state)
{
    char name[CLIENT_NAME_MAX + 1];

    memset(name, 'a', sizeof(name));
    assert_true(client_name_is_valid(cursor_make(name, CLIENT_NAME_MAX)));
    assert_false(client_name_is_valid(cursor_make(name, CLIENT_NAME_MAX + 1)));
    assert_true(client_name_is_valid(cursor_from_string("Az09-_.@:/+")));
    assert_false(client_name_is_valid(cursor_make("a\0b", 3)));
    assert_false(client_name_is_valid(cursor_from_string("")));
}

static void mistakes_say_why(UNUSED void **state)
{
    assert_refused("roles: [ci]", "roles takes a map");
    assert_refused("roles: {ci: [a.example]}", "ci takes keys, not a list");
    assert_refused("roles: {ci: {alow: [a]}}", "did you mean \"allow\"");
    assert_refused("roles: {ci: {parent: none}}", "move it under network");
    assert_refused("roles: {ci: {allow: [.a.example]}}", "1:22: ");
    assert_refused("roles: {'c i': }", "cannot name a role");
    assert_refused("roles: {ci: , ci: }", "is repeated");
    assert_refused("revoked: ['a b']", "cannot name a client");
}

static void assert_too_many(int shared, int roles, int each, const char *words)
{
    AUTO_BUFFER struct buffer text = buffer_make(POLICY_TEXT_MAX);

    buffer_append_string(&text, "network:\n allow:\n");
    for (int i = 0; i < shared; i++)
        buffer_printf(&text, " - h%d\n", i);
    buffer_append_string(&text, "roles:\n");
    for (int i = 0; i < roles; i++) {
        buffer_printf(&text, " r%d:\n  deny:\n", i);
        for (int j = 0; j < each; j++)
            buffer_printf(&text, "  - h%d\n", j);
    }
    assert_refused(buffer_string(&text), words);
}

static void limits_hold(UNUSED void **state)
{
    assert_too_many(1, 2, 100000, "limit of 200,000 rules");
    assert_too_many(0, 1025, 0, "limit of 1024 roles");
    assert_too_many(1001, 1000, 0, "1000 roles times 1001 shared rules");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_role_adds_rules_for_itself_alone),
        cmocka_unit_test(restrictions_tie_across_both_lists),
        cmocka_unit_test(a_role_alone_can_need_inspection),
        cmocka_unit_test(a_reload_moves_roles_and_revoked_names),
        cmocka_unit_test(a_change_names_its_role),
        cmocka_unit_test(names_are_short_and_plain),
        cmocka_unit_test(mistakes_say_why),
        cmocka_unit_test(limits_hold),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

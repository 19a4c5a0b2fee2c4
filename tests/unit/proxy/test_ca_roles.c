/* One authority signs for every client, so its names must cover what any role inspects. */
#include "policies/load/load.h"
#include "proxy/tls/ca.h"
#include "tests/unit/support/unit.h"

#define FIRST "roles:\n  a: {allow: [{host: a.example, inspect: true}]}\n"

static void an_authority_covers_each_role(UNUSED void **state)
{
    AUTO_BUFFER struct buffer pem = buffer_make(1 << 16);
    struct error error;
    struct policy *one = policy_parse(cursor_from_string(FIRST), &error);
    struct policy *two = policy_parse(
        cursor_from_string(FIRST "  b: {allow: [{host: b.example, methods: [GET]}]}"), &error);
    const struct rule *omitted;

    assert_true(ca_create(one, "k3f9x2", &pem, &error));
    assert_null(ca_find_omitted(buffer_view(&pem), one));
    omitted = ca_find_omitted(buffer_view(&pem), two);
    assert_string_equal(omitted ? omitted->text : "", "b.example");
    policy_free(one);
    policy_free(two);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_authority_covers_each_role)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}

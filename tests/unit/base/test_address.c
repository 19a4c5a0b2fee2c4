#include "base/address.h"

#include "tests/unit/support/bytes.h"

static void endpoints_have_one_spelling_and_survive_the_socket_form(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"192.0.2.1", "192.0.2.1:53"},           {"192.0.2.1:65535", "192.0.2.1:65535"},
        {"[::ffff:192.0.2.1]:1", "192.0.2.1:1"}, {"2001:DB8:0::1", "[2001:db8::1]:53"},
        {"[2001:db8::1]", "[2001:db8::1]:53"},   {"2001:db8::1:80", "[2001:db8::1:80]:53"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        union socket_address socket_address;
        struct endpoint endpoint, again;

        assert_true(endpoint_parse(cursor_from_string(cases[i][0]), 53, &endpoint));
        assert_string_equal(endpoint_format(&endpoint).text, cases[i][1]);
        endpoint_to_socket(&endpoint, &socket_address);
        assert_true(endpoint_from_socket(&socket_address.any, &again));
        assert_true(endpoint_equal(&endpoint, &again));
    }
}

static void loose_spellings_are_refused(UNUSED void **state)
{
    static const char *const texts[] = {
        "",           "192.0.2",    "192.0.2.01",  "0xc0.0.2.1",      "192.0.2.256",
        "192.0.2.1 ", "192.0.2.1:", "192.0.2.1:0", "192.0.2.1:65536", "[192.0.2.1]",
        "[::1",       "[::1]80",    "fe80::1%lo"};
    struct endpoint endpoint;
    struct prefix prefix;

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        if (endpoint_parse(cursor_from_string(texts[i]), 53, &endpoint))
            fail_msg("accepted %s", texts[i]);
    assert_false(address_parse(BYTES("192.0.2.1\0x"), &endpoint.address));
    assert_false(prefix_parse(BYTES("192.0.2.0/33"), &prefix));
    assert_false(prefix_parse(BYTES("::/129"), &prefix));
    assert_false(prefix_parse(BYTES("192.0.2.0/"), &prefix));
}

static void a_prefix_holds_its_own_range_and_family(UNUSED void **state)
{
    static const struct {
        const char *text, *canonical, *inside, *outside;
    } cases[] = {
        {"192.0.2.77/26", "192.0.2.64/26", "192.0.2.127", "192.0.2.128"},
        {"192.0.2.1/32", "192.0.2.1", "::ffff:192.0.2.1", "192.0.2.0"},
        {"::ffff:192.0.2.0/120", "192.0.2.0/24", "192.0.2.255", "192.0.3.0"},
        {"2001:db8::/33", "2001:db8::/33", "2001:db8:7fff::", "2001:db8:8000::"},
        {"0.0.0.0/0", "0.0.0.0/0", "255.255.255.255", "::"},
        {"::/0", "::/0", "ffff::", "192.0.2.1"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct address address;
        struct prefix prefix;

        assert_true(prefix_parse(cursor_from_string(cases[i].text), &prefix));
        assert_string_equal(prefix_format(&prefix).text, cases[i].canonical);
        assert_true(address_parse(cursor_from_string(cases[i].inside), &address));
        assert_true(prefix_contains(&prefix, &address));
        assert_true(address_parse(cursor_from_string(cases[i].outside), &address));
        assert_false(prefix_contains(&prefix, &address));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(endpoints_have_one_spelling_and_survive_the_socket_form),
        cmocka_unit_test(loose_spellings_are_refused),
        cmocka_unit_test(a_prefix_holds_its_own_range_and_family),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

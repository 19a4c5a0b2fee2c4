/* A parent proxy's URL, its password, and NO_PROXY lists. */
#include "policies/load/load.h"
#include "policies/parent.h"
#include "tests/unit/support/unit.h"

static void urls_give_a_host_and_credentials(UNUSED void **state)
{
    static const struct {
        const char *url, *host, *credentials;
        bool is_tls;
    } rows[] = {
        {"http://p.example:3128", "p.example:3128", "", false},
        {" HTTPS://P.Example/ ", "p.example:443", "", true},
        {"p.example", "p.example:80", "", false},
        {"ann:pw@192.0.2.1:8080", "192.0.2.1:8080", "ann:pw", false},
        {"http://ann@[2001:db8::1]:1", "[2001:db8::1]:1", "ann:", false},
        {"http://:token@p.example", "p.example:80", ":token", false},
        {"http://a@corp:p@s:s@p.example", "p.example:80", "a@corp:p@s:s", false},
        {"http://D%5cann:%2F%zz%2541%4@p.example", "p.example:80", "D\\ann:/%zz%41%4", false},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        AUTO_BUFFER struct buffer pair = buffer_make(256);
        struct parent parent;
        struct error error;

        if (!parent_parse(cursor_from_string(rows[i].url), &parent, &error))
            fail_msg("%s drew %s", rows[i].url, error.message);
        parent_append_credentials(&parent, &pair);
        assert_string_equal(host_format(&parent.host, parent.port).text, rows[i].host);
        assert_string_equal(buffer_string(&pair), rows[i].credentials);
        assert_int_equal(parent.is_tls, rows[i].is_tls);
    }
}

static void no_error_shows_the_password(UNUSED void **state)
{
    static const char *const rows[][2] = {
        {"network: {parent: 'socks5://u:sesame@p'}", "must speak HTTP"},
        {"network: {parent: 'http://u:1/sesame@p'}", "%2F"},
        {"network: {parent: 'http://u:sesame#@p'}", "%23"},
        {"network: {parent: 'http://u:sesame x@p'}", "holds a blank"},
        {"network: {parent: 'http://u:sesame'}", "no valid host"},
        {"network: {parent: 'http://u:sesame@'}", "no valid host"},
        {"network: {parent: 'http://u:sesame@p:0'}", "no valid host"},
        {"network: {parent: 'u:sesame@p'}", "environment, none, or a URL"},
        {"network: {parent: ['http://u:sesame@p']}", "not a list"},
        {"network: {parent:http://u:sesame@p}", "unknown key"},
        {"network: {parent: http://u:1,sesame@p}", "unknown key"},
        {"network: http://u:sesame@p", "takes keys"},
        {"network:\n  parent:http://u:sesame@p", "put a plain space"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        struct error error;

        assert_null(policy_parse(cursor_from_string(rows[i][0]), &error));
        if (!strstr(error.message, rows[i][1]) || strstr(error.message, "sesame"))
            fail_msg("%s drew %s", rows[i][0], error.message);
    }
}

static void the_password_is_kept_but_never_written(UNUSED void **state)
{
    static const char *const rows[][3] = {
        {"network: {parent: 'http://u:sesame@p'}", "http://u:sesame@p", " \"http://p:80\"\n"},
        {"network: {parent: Environment}", "environment", "parent: environment\n"},
        {"network: {parent: NONE}", "none", "parent: none\n"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        AUTO_BUFFER struct buffer text = buffer_make(4096);
        struct error error;
        struct policy *policy = policy_parse(cursor_from_string(rows[i][0]), &error);

        assert_non_null(policy);
        assert_string_equal(policy->network.parent, rows[i][1]);
        policy_format(policy, &text);
        assert_non_null(strstr(buffer_string(&text), rows[i][2]));
        assert_null(strstr(buffer_string(&text), "sesame"));
        policy_free(policy);
    }
}

static void no_proxy_covers_whole_labels_and_ranges(UNUSED void **state)
{
    static const struct {
        const char *list, *host;
        uint16_t port;
        bool is_bypassed;
    } rows[] = {
        {"", "a.example", 443, false},
        {"*", "192.0.2.1", 443, true},
        {"b.example,, \tA.Example.", "a.example", 443, true},
        {"b.example a.example", "x.y.a.example", 443, true},
        {".a.example", "a.example", 443, true},
        {"*.a.example", "a.example", 443, true},
        {"a.example", "xa.example", 443, false},
        {"x.a.example", "a.example", 443, false},
        {"a.example:80", "a.example", 443, false},
        {"a.example:80", "a.example", 80, true},
        {"a.example:80", "a.example", 0, false},
        {"192.0.2.0/24", "192.0.2.9", 22, true},
        {"192.0.2.0/24", "203.0.113.9", 22, false},
        {"192.0.2.0/24", "a.example", 22, false},
        {"2.9", "192.0.2.9", 22, false},
        {"2001:db8::/32", "2001:db8::1", 22, true},
        {"[2001:db8::1]:22", "2001:db8::1", 22, true},
        {". *. <local> *example a.example:x", "a.example", 443, false},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        struct host host;

        assert_true(host_parse(cursor_from_string(rows[i].host), &host));
        if (parent_is_bypassed(cursor_from_string(rows[i].list), &host, rows[i].port) !=
            rows[i].is_bypassed)
            fail_msg("%s:%u in \"%s\"", rows[i].host, rows[i].port, rows[i].list);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(urls_give_a_host_and_credentials),
        cmocka_unit_test(no_error_shows_the_password),
        cmocka_unit_test(the_password_is_kept_but_never_written),
        cmocka_unit_test(no_proxy_covers_whole_labels_and_ranges),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "dns/resolv_conf.h"

#include "tests/unit/support/bytes.h"

static void settings_are_read_and_the_unreadable_skipped(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"", "127.0.0.1:53 1"},
        {"nameserver 192.0.2.1 # a\r\n;nameserver 192.0.2.2\nnameserver\t2001:db8::1",
         "192.0.2.1:53 [2001:db8::1]:53 1"},
        {"nameserver\nnameserver x\nnameserver 192.0.2.1\n", "192.0.2.1:53 1"},
        {"domain a.example\nsearch B.example. ! c.example\n", "127.0.0.1:53 b.example c.example 1"},
        {"search a.example\nsearch .\noptions edns0 ndots:5 ndots:x\n", "127.0.0.1:53 5"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct resolv_conf conf;
        SCRATCH(seen);

        resolv_conf_parse(cursor_from_string(cases[i][0]), &conf);
        for (size_t j = 0; j < conf.server_count; j++)
            buffer_printf(&seen, "%s ", endpoint_format(&conf.servers[j]).text);
        for (size_t j = 0; j < conf.search_count; j++)
            buffer_printf(&seen, "%s ", conf.search[j].text);
        buffer_append_decimal(&seen, conf.ndots);
        assert_text(buffer_view(&seen), cases[i][1]);
    }
}

static void zones_and_options_are_read(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"", "127.0.0.1:53% 5 2 0 0"},
        {"nameserver fe80::1%eth0.7\noptions use-vc", "[fe80::1]:53%eth0.7 5 2 1 0"},
        {"nameserver fe80::1%sixteen-letters-\nnameserver %1\nnameserver fe80::2%3",
         "[fe80::2]:53%3 5 2 0 0"},
        {"options timeout:0 attempts:99 no-aaaa\noptions use-vcs", "127.0.0.1:53% 1 5 0 1"},
        {"options timeout:99 attempts:0 attempts:x", "127.0.0.1:53% 30 1 0 0"},
    };
    struct resolv_conf conf, last = {0};

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        SCRATCH(seen);

        resolv_conf_parse(cursor_from_string(cases[i][0]), &conf);
        buffer_printf(&seen, "%s%%%s %u %u %d %d", endpoint_format(&conf.servers[0]).text,
                      conf.zones[0], conf.timeout, conf.attempts, conf.use_vc, conf.no_aaaa);
        assert_text(buffer_view(&seen), cases[i][1]);
        assert_false(resolv_conf_equal(&conf, &last));
        last = conf;
    }
}

static void long_lists_are_cut_short(UNUSED void **state)
{
    struct resolv_conf conf;
    SCRATCH(text);

    for (int i = 0; i < 100; i++)
        buffer_printf(&text, "nameserver 192.0.2.%d\n", i);
    buffer_append_string(&text, "search");
    for (int i = 0; i < 100; i++)
        buffer_printf(&text, " %d.example", i);
    resolv_conf_parse(buffer_view(&text), &conf);
    assert_int_equal(conf.server_count, RESOLV_SERVERS_MAX);
    assert_int_equal(conf.search_count, RESOLV_SEARCH_MAX);
}

static void the_sandbox_keeps_all_but_the_servers(UNUSED void **state)
{
    SCRATCH(text);

    resolv_conf_for_sandbox(BYTES("nameserver 192.0.2.1\nsearch\ta b # c\r\noptions ndots:5"),
                            "127.0.0.1", &text);
    assert_text(buffer_view(&text), "nameserver 127.0.0.1\nsearch a b\noptions ndots:5\n");
}

static void a_nul_ends_a_line(UNUSED void **state)
{
    struct resolv_conf conf;

    resolv_conf_parse(BYTES("search a\0b c d\noptions ndots:3"), &conf);
    assert_int_equal(conf.search_count, 1);
    assert_string_equal(conf.search[0].text, "a");
    assert_int_equal(conf.ndots, 3);
}

static void the_longest_search_domain_is_stripped(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"a.example.ns.svc.test", "a.example"},
        {"a.example.svc.test", "a.example"},
        {"a.xsvc.test", "a.xsvc"},
        {"test", "none"},
        {"a.example", "none"},
    };
    struct resolv_conf conf;

    resolv_conf_parse(BYTES("search svc.test ns.svc.test test"), &conf);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct hostname name, stem;

        assert_true(hostname_parse(cursor_from_string(cases[i][0]), &name));
        assert_string_equal(resolv_conf_strip_search(&conf, &name, &stem) ? stem.text : "none",
                            cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(settings_are_read_and_the_unreadable_skipped),
        cmocka_unit_test(zones_and_options_are_read),
        cmocka_unit_test(long_lists_are_cut_short),
        cmocka_unit_test(the_sandbox_keeps_all_but_the_servers),
        cmocka_unit_test(a_nul_ends_a_line),
        cmocka_unit_test(the_longest_search_domain_is_stripped),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

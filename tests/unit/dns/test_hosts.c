#include "dns/hosts.h"

#include "tests/unit/support/bytes.h"

/* `key` is a name or an address, and `expected` the first three of the other kind. */
static void assert_lookup(const struct hosts *hosts, const char *key, const char *expected)
{
    struct address address, addresses[3];
    struct hostname name, names[3];
    SCRATCH(seen);

    if (address_parse(cursor_from_string(key), &address)) {
        for (size_t i = 0, count = hosts_names(hosts, &address, names, 3); i < count; i++)
            buffer_printf(&seen, "%s ", names[i].text);
    } else {
        assert_true(hostname_parse(cursor_from_string(key), &name));
        for (size_t i = 0, count = hosts_addresses(hosts, &name, addresses, 3); i < count; i++)
            buffer_printf(&seen, "%s ", address_format(&addresses[i]).text);
    }
    assert_text(cursor_trim(buffer_view(&seen)), expected);
}

static void lookups_go_both_ways_in_the_order_of_the_file(UNUSED void **state)
{
    CLEANUP(hosts_free) struct hosts hosts = {0};

    assert_true(hosts_load(&hosts, BYTES("# 192.0.2.9 db\n\n192.0.2.2\tDB. b!d alias#hidden\r\n"
                                         "nonsense db\n192.0.2.3\n2001:db8::1 db\n192.0.2.1 db")));
    assert_lookup(&hosts, "db", "192.0.2.2 2001:db8::1 192.0.2.1");
    assert_lookup(&hosts, "192.0.2.2", "db alias");
    assert_lookup(&hosts, "hidden", "");
    assert_lookup(&hosts, "192.0.2.9", "");

    assert_true(hosts_load(&hosts, BYTES("192.0.2.4 db\n")));
    assert_lookup(&hosts, "db", "192.0.2.4");
    assert_lookup(&hosts, "192.0.2.2", "");
}

static void every_name_of_a_blocklist_is_found(UNUSED void **state)
{
    CLEANUP(hosts_free) struct hosts hosts = {0};
    SCRATCH(text);

    for (int i = 0; i < 5000; i++)
        buffer_printf(&text, "0.0.0.0 %d.example\n2001:db8::%x many.example\n", i, i + 1);
    assert_true(hosts_load(&hosts, buffer_view(&text)));
    assert_lookup(&hosts, "4999.example", "0.0.0.0");
    assert_lookup(&hosts, "0.0.0.0", "0.example 1.example 2.example");
    assert_lookup(&hosts, "many.example", "2001:db8::1 2001:db8::2 2001:db8::3");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lookups_go_both_ways_in_the_order_of_the_file),
        cmocka_unit_test(every_name_of_a_blocklist_is_found),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

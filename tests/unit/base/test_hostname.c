#include "base/hostname.h"

#include "tests/unit/support/bytes.h"

static void a_name_has_one_canonical_form(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"WWW.Example.", "www.example"},
        {"_a._tcp.example", "_a._tcp.example"},
        {"db", "db"},
        {"1.2.3.example", "1.2.3.example"},
        {"a.0xg", "a.0xg"},
        {"xn--Bcher-kva.example", "xn--bcher-kva.example"},
    };
    struct hostname name;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_true(hostname_parse(cursor_from_string(cases[i][0]), &name));
        assert_string_equal(name.text, cases[i][1]);
        assert_int_equal(name.length, strlen(cases[i][1]));
    }
}

static void empty_labels_and_what_reads_as_an_address_are_refused(UNUSED void **state)
{
    static const char *const texts[] = {"",           ".",          ".a",         "a..",
                                        "a..b",       "192.0.2.1",  "192.0.2.1.", "127.1",
                                        "2130706433", "0X7f000001", "a.0x",       "a.017"};
    struct hostname name;

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        if (hostname_parse(cursor_from_string(texts[i]), &name))
            fail_msg("accepted %s", texts[i]);
}

static void only_letters_digits_and_three_marks_are_legal(UNUSED void **state)
{
    static const char legal[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
    struct hostname name;

    for (int byte = 0; byte <= UINT8_MAX; byte++)
        assert_int_equal(hostname_parse(cursor_make((uint8_t[]){'a', byte, 'b'}, 3), &name),
                         byte != 0 && strchr(legal, byte));
}

static void the_limits_do_not_count_a_trailing_dot(UNUSED void **state)
{
    for (size_t excess = 0; excess <= 1; excess++) {
        struct hostname name;
        SCRATCH(text);

        bytes_repeat(&text, 'a', HOSTNAME_LABEL_MAX + excess);
        assert_int_equal(hostname_parse(buffer_view(&text), &name), !excess);
        buffer_truncate(&text, 0);
        bytes_repeat(&text, 'a', excess);
        while (buffer_length(&text) <= HOSTNAME_MAX)
            buffer_append_string(&text, "a.");
        assert_int_equal(hostname_parse(buffer_view(&text), &name), !excess);
    }
}

static void a_name_is_under_a_domain_only_at_a_dot(UNUSED void **state)
{
    struct hostname name;

    assert_true(hostname_parse(BYTES("x.ya.example"), &name));
    assert_true(hostname_is_under(&name, "ya.example"));
    assert_true(hostname_is_under(&name, "example"));
    assert_false(hostname_is_under(&name, "a.example"));
    assert_false(hostname_is_under(&name, "x.ya.example"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_has_one_canonical_form),
        cmocka_unit_test(empty_labels_and_what_reads_as_an_address_are_refused),
        cmocka_unit_test(only_letters_digits_and_three_marks_are_legal),
        cmocka_unit_test(the_limits_do_not_count_a_trailing_dot),
        cmocka_unit_test(a_name_is_under_a_domain_only_at_a_dot),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "base/cursor.h"

#include "tests/unit/support/bytes.h"

static void a_take_that_fails_leaves_the_cursor_as_it_was(UNUSED void **state)
{
    struct cursor cursor = BYTES("\xe0\2a"), taken;
    uint32_t number;

    assert_false(cursor_take(&cursor, 4, &taken));
    assert_false(cursor_skip(&cursor, SIZE_MAX));
    assert_false(cursor_take_u32(&cursor, &number));
    assert_false(cursor_take_u8_prefixed(&cursor, &taken));
    assert_false(cursor_take_u16_prefixed(&cursor, &taken));
    assert_false(cursor_take_until(&cursor, '\n', &taken));
    assert_false(cursor_take_utf8(&cursor, &number));
    assert_false(cursor_skip_prefix(&cursor, "\xe0\2ab"));
    assert_false(cursor_skip_suffix(&cursor, "b\xe0\2a"));
    assert_true(cursor_take_u24(&cursor, &number));
    assert_int_equal(number, 0xe00261);
    assert_true(cursor_at_end(&cursor));
}

static void numbers_are_bare_digits_within_a_maximum(UNUSED void **state)
{
    static const struct {
        const char *text;
        uint64_t base, maximum;
        bool is_valid;
        uint64_t value;
    } cases[] = {
        {"0", 10, 0, true, 0},
        {"1", 10, 0, false, 0},
        {"0255", 10, 255, true, 255},
        {"256", 10, 255, false, 0},
        {"fF", 16, 255, true, 255},
        {"a", 10, 255, false, 0},
        {"g", 16, 255, false, 0},
        {"", 10, 255, false, 0},
        {"+1", 10, 255, false, 0},
        {"1 ", 10, 255, false, 0},
        {"18446744073709551615", 10, UINT64_MAX, true, UINT64_MAX},
        {"18446744073709551616", 10, UINT64_MAX, false, 0},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        uint64_t value = 0;

        if (cursor_to_number(cursor_from_string(cases[i].text), (unsigned)cases[i].base,
                             cases[i].maximum, &value) != cases[i].is_valid ||
            value != cases[i].value)
            fail_msg("%s", cases[i].text);
    }
}

static void fields_may_be_empty_and_words_may_not(UNUSED void **state)
{
    struct cursor fields = BYTES("a,,b"), words = BYTES(" a\t\r\nb "), taken;
    SCRATCH(seen);

    while (cursor_take_field(&fields, ',', &taken))
        buffer_printf(&seen, "[%.*s]", CURSOR_PRINT(taken));
    while (cursor_take_word(&words, &taken))
        buffer_printf(&seen, "<%.*s>", CURSOR_PRINT(taken));
    assert_text(buffer_view(&seen), "[a][][b]<a><b>");
}

static void a_string_is_copied_whole_or_not_at_all(UNUSED void **state)
{
    char string[4];

    assert_true(cursor_to_string(BYTES("abc"), string, sizeof(string)));
    assert_false(cursor_to_string(BYTES("wxyz"), string, sizeof(string)));
    assert_false(cursor_to_string(BYTES("x\0y"), string, sizeof(string)));
    assert_string_equal(string, "abc");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_take_that_fails_leaves_the_cursor_as_it_was),
        cmocka_unit_test(numbers_are_bare_digits_within_a_maximum),
        cmocka_unit_test(fields_may_be_empty_and_words_may_not),
        cmocka_unit_test(a_string_is_copied_whole_or_not_at_all),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "base/json.h"

#include <locale.h>
#include <wchar.h>

#include "tests/unit/support/bytes.h"

static void commas_fall_between_values_only(UNUSED void **state)
{
    SCRATCH(out);

    for (int line = 0; line < 2; line++) {
        json_open_object(&out, NULL);
        json_open_array(&out, "a");
        json_add_string(&out, NULL, "[");
        json_add_number(&out, NULL, 1);
        json_close_array(&out);
        json_add_bool(&out, "b", false);
        json_close_object(&out);
        buffer_append_u8(&out, '\n');
    }
    assert_text(buffer_view(&out),
                "{\"a\":[\"[\",1],\"b\":false}\n{\"a\":[\"[\",1],\"b\":false}\n");
}

static void controls_are_escaped_and_bad_bytes_replaced(UNUSED void **state)
{
    static const struct {
        struct cursor text;
        const char *json;
    } cases[] = {
        {LITERAL("\"\\/"), "\"\\\"\\\\/\""},
        {LITERAL("\0\n\33\x7f"), "\"\\u0000\\u000a\\u001b\\u007f\""},
        {LITERAL("\xc2\x9b\xe2\x80\xa8"), "\"\\u009b\\u2028\""},
        {LITERAL("\xc3\xa9\xf4\x8f\xbf\xbd"), "\"\xc3\xa9\xf4\x8f\xbf\xbd\""},
        {LITERAL("\xc0\xa2"), "\"\\ufffd\\ufffd\""},                       /* an overlong quote */
        {LITERAL("\xed\xa0\x80"), "\"\\ufffd\\ufffd\\ufffd\""},            /* a surrogate */
        {LITERAL("\xf4\x90\x80\x80"), "\"\\ufffd\\ufffd\\ufffd\\ufffd\""}, /* past U+10FFFF */
        {LITERAL("\xe2\""), "\"\\ufffd\\\"\""},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        SCRATCH(out);

        json_add_text(&out, NULL, cases[i].text);
        assert_text(buffer_view(&out), cases[i].json);
    }
}

/* The C library decodes the UTF-8, so that our decoder is not its own judge. */
static void assert_one_json_string(struct cursor json)
{
    assert_true(cursor_skip_prefix(&json, "\"") && cursor_skip_suffix(&json, "\""));
    while (!cursor_at_end(&json)) {
        wchar_t character = 0;
        size_t length;

        if (cursor_skip_prefix(&json, "\\u")) {
            assert_true(json.length >= 4 && cursor_all(cursor_take_up_to(&json, 4), byte_is_hex));
        } else if (!cursor_skip_prefix(&json, "\\\\") && !cursor_skip_prefix(&json, "\\\"")) {
            length = mbrtowc(&character, (const char *)json.data, json.length, &(mbstate_t){0});
            assert_in_range(length, 1, 4);
            assert_in_range(character, ' ', 0x10ffff);
            assert_not_in_range(character, 0x7f, 0x9f);
            assert_not_in_range(character, 0xd800, 0xdfff);
            assert_true(character != '"' && character != '\\');
            cursor_skip(&json, length);
        }
    }
}

static void any_bytes_become_one_string_of_valid_utf8(UNUSED void **state)
{
    struct random random = {10};

    assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
    for (int round = 0; round < 5000; round++) {
        SCRATCH(text);
        SCRATCH(out);

        buffer_append_string(
            &text, "\"\xc2\xa0\xe0\xa0\x80\xed\x9f\xbf\xf0\x90\x80\x80\xf4\x8f\xbf\xbf\\");
        bytes_random(&text, &random, random_below(&random, 20));
        bytes_mutate(&text, &random);
        json_add_text(&out, NULL, buffer_view(&text));
        assert_one_json_string(buffer_view(&out));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commas_fall_between_values_only),
        cmocka_unit_test(controls_are_escaped_and_bad_bytes_replaced),
        cmocka_unit_test(any_bytes_become_one_string_of_valid_utf8),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

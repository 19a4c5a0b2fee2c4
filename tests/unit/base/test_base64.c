#include "base/base64.h"

#include "tests/unit/support/bytes.h"

static void both_forms_match_the_rfc(UNUSED void **state)
{
    /* RFC 4648 §10, and the two letters in which the forms differ. */
    static const struct {
        const char *bytes, *text[2];
    } rows[] = {
        {"", {"", ""}},
        {"f", {"Zg==", "Zg"}},
        {"fo", {"Zm8=", "Zm8"}},
        {"foo", {"Zm9v", "Zm9v"}},
        {"foob", {"Zm9vYg==", "Zm9vYg"}},
        {"fooba", {"Zm9vYmE=", "Zm9vYmE"}},
        {"foobar", {"Zm9vYmFy", "Zm9vYmFy"}},
        {"\xfb\xff", {"+/8=", "-_8"}},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        for (enum base64_form form = BASE64_STANDARD; form <= BASE64_URL; form++) {
            SCRATCH(text);
            SCRATCH(bytes);

            base64_encode(cursor_from_string(rows[i].bytes), form, &text);
            assert_text(buffer_view(&text), rows[i].text[form]);
            assert_true(base64_decode(cursor_from_string(rows[i].text[form]), form, &bytes));
            assert_text(buffer_view(&bytes), rows[i].bytes);
        }
    }
}

static void other_spellings_are_refused(UNUSED void **state)
{
    static const struct {
        enum base64_form form;
        struct cursor text;
    } rows[] = {
        {BASE64_STANDARD, LITERAL("Zg")},       {BASE64_STANDARD, LITERAL("Zg=")},
        {BASE64_STANDARD, LITERAL("Zh==")},     {BASE64_STANDARD, LITERAL("Zm9=")},
        {BASE64_STANDARD, LITERAL("A===")},     {BASE64_STANDARD, LITERAL("====")},
        {BASE64_STANDARD, LITERAL("Zg==Zg==")}, {BASE64_STANDARD, LITERAL("-_8=")},
        {BASE64_STANDARD, LITERAL("Zm9\n")},    {BASE64_STANDARD, LITERAL("Zm9\0")},
        {BASE64_URL, LITERAL("Zg==")},          {BASE64_URL, LITERAL("Zh")},
        {BASE64_URL, LITERAL("Zm9vA")},         {BASE64_URL, LITERAL("+/8")},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        SCRATCH(bytes);

        if (base64_decode(rows[i].text, rows[i].form, &bytes))
            fail_msg("row %zu was taken", i);
    }
}

static void what_does_not_fit_is_refused(UNUSED void **state)
{
    AUTO_BUFFER struct buffer bytes = buffer_make(5);

    assert_false(base64_decode(BYTES("Zm9vYmFy"), BASE64_URL, &bytes));
}

static void any_bytes_have_one_text_and_no_other(UNUSED void **state)
{
    struct random random = {64};

    for (int round = 0; round < 20000; round++) {
        enum base64_form form = round % 2 ? BASE64_URL : BASE64_STANDARD;
        SCRATCH(bytes);
        SCRATCH(text);
        SCRATCH(decoded);
        SCRATCH(again);

        bytes_random(&bytes, &random, 1 + random_below(&random, 20));
        base64_encode(buffer_view(&bytes), form, &text);
        assert_true(base64_decode(buffer_view(&text), form, &decoded));
        assert_bytes(buffer_view(&decoded), buffer_view(&bytes));

        bytes_mutate(&text, &random);
        buffer_truncate(&decoded, 0);
        if (!base64_decode(buffer_view(&text), form, &decoded))
            continue;
        base64_encode(buffer_view(&decoded), form, &again);
        assert_bytes(buffer_view(&again), buffer_view(&text));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_forms_match_the_rfc),
        cmocka_unit_test(other_spellings_are_refused),
        cmocka_unit_test(what_does_not_fit_is_refused),
        cmocka_unit_test(any_bytes_have_one_text_and_no_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

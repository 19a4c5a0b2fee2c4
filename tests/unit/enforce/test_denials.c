#include "enforce/denials.h"

#include "tests/unit/support/bytes.h"

static void each_denial_is_listed_once_until_the_list_is_full(UNUSED void **state)
{
    static struct denials denials;
    SCRATCH(text);

    for (size_t i = 0; i <= DENIALS_MAX; i++) {
        buffer_printf(&text, "denied %zu", i);
        assert_int_equal(denials_add(&denials, buffer_view(&text)), i < DENIALS_MAX);
        assert_false(denials_add(&denials, buffer_view(&text)));
        buffer_truncate(&text, 0);
    }
    assert_int_equal(denials_count(&denials), DENIALS_MAX);
    assert_int_equal(denials.unlisted, 2);
    assert_int_equal(denials.times[7], 2);
    denials_get(&denials, 7, &text);
    assert_text(buffer_view(&text), "denied 7");
}

static void a_long_denial_is_cut_short(UNUSED void **state)
{
    static struct denials denials;
    SCRATCH(sent);
    SCRATCH(text);

    bytes_repeat(&sent, 'a', 2 * DENIAL_TEXT_MAX);
    assert_true(denials_add(&denials, buffer_view(&sent)));
    denials_get(&denials, 0, &text);
    assert_bytes(buffer_view(&text), cursor_make(sent.storage, DENIAL_TEXT_MAX - 1));
}

static void a_corrupt_list_reads_as_bounded_printable_text(UNUSED void **state)
{
    static struct denials denials;
    SCRATCH(text);

    memset(&denials, '\33', sizeof(denials));
    assert_int_equal(denials_count(&denials), DENIALS_MAX);
    denials_get(&denials, DENIALS_MAX - 1, &text);
    assert_int_equal(buffer_length(&text), DENIAL_TEXT_MAX);
    assert_int_equal(strspn(buffer_string(&text), "?"), DENIAL_TEXT_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_denial_is_listed_once_until_the_list_is_full),
        cmocka_unit_test(a_long_denial_is_cut_short),
        cmocka_unit_test(a_corrupt_list_reads_as_bounded_printable_text),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "base/buffer.h"

#include "tests/unit/support/bytes.h"

static void a_failure_adds_nothing_and_lasts_until_truncation(UNUSED void **state)
{
    AUTO_BUFFER struct buffer buffer = buffer_make(4);

    assert_string_equal(buffer_string(&buffer), "");
    buffer_append_string(&buffer, "ab");
    buffer_printf(&buffer, "%d", 123);
    buffer_append_u8(&buffer, 'c');
    assert_true(buffer.failed);
    assert_string_equal(buffer_string(&buffer), "ab");
    buffer_truncate(&buffer, 1);
    buffer_printf(&buffer, "%d", 123);
    assert_false(buffer.failed);
    assert_string_equal(buffer_string(&buffer), "a123");
    assert_null(buffer_reserve(&buffer, SIZE_MAX));
}

static void numbers_and_untrusted_text_are_spelt_out(UNUSED void **state)
{
    SCRATCH(buffer);

    buffer_append_u32(&buffer, 0x61626364);
    buffer_append_decimal(&buffer, 0);
    buffer_append_decimal(&buffer, UINT64_MAX);
    buffer_append_printable(&buffer, BYTES(" \0\33\\\xff"));
    assert_text(buffer_view(&buffer), "abcd018446744073709551615 \\x00\\x1b\\x5c\\xff");
}

static void bytes_leave_in_the_order_that_they_came(UNUSED void **state)
{
    AUTO_BUFFER struct buffer queue = buffer_make(1000);
    struct random random = {9};
    size_t consumed = 0;
    SCRATCH(all);

    for (int round = 0; round < 2000; round++) {
        size_t count = random_below(&random, queue.limit - buffer_length(&queue) + 1);
        struct cursor expected;
        SCRATCH(piece);

        bytes_random(&piece, &random, count);
        buffer_append_cursor(&queue, buffer_view(&piece));
        buffer_append_cursor(&all, buffer_view(&piece));
        expected = buffer_view(&all);
        cursor_skip(&expected, consumed);
        assert_bytes(buffer_view(&queue), expected);
        assert_true(queue.capacity <= queue.limit + 1U);
        count = random_below(&random, buffer_length(&queue) + 1);
        buffer_consume(&queue, count);
        consumed += count;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failure_adds_nothing_and_lasts_until_truncation),
        cmocka_unit_test(numbers_and_untrusted_text_are_spelt_out),
        cmocka_unit_test(bytes_leave_in_the_order_that_they_came),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

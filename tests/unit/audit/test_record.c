#include "audit/read/record.h"

#include <stdio.h>

#include "audit/read/reader.h"
#include "base/fd.h"
#include "tests/unit/support/unit.h"

/* Whether it is flat. If so, jansson must find the same members in it. */
static bool read_both_ways(struct cursor line)
{
    CLEANUP(flat_record_clear) struct flat_record flat = {0};
    const struct record record = {.flat = &flat};
    json_t *json, *value;
    const char *key;

    if (!flat_record_read(&flat, line))
        return false;
    json = json_loadb((const char *)line.data, line.length, JSON_REJECT_DUPLICATES, NULL);
    assert_int_equal(json_object_size(json), flat.object.count);
    json_object_foreach(json, key, value) {
        assert_true(json_equal(record_member(&record, key), value));
        assert_string_equal(record_text(&record, key), json_string_value(value) ?: "");
        assert_int_equal(record_number(&record, key), json_integer_value(value));
    }
    json_decref(json);
    return true;
}

static void what_is_not_plainly_flat_is_left_to_jansson(UNUSED void **state)
{
    static const char *const lines[] = {
        "",
        "{}",
        "{\"a\":1,\"a\":1}",
        "{\"\\u0061\":1}",
        "{\"\":1}",
        "{\"a\":\"\xc3\xa9\"}",
        "{\"a\":9223372036854775808}",
        "{\"a\":-1}",
        "{\"a\":null}",
        "{\"a\":[[]]}",
        "{\"a\":{}}",
        "{\"a\":[\"b\",]}",
        "{\"a\":1,}",
        "{\"a\":1}{",
    };

    for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
        assert_false(read_both_ways(cursor_from_string(lines[i])));
}

static void no_changed_byte_makes_the_two_readings_differ(UNUSED void **state)
{
    char line[] = "{\"a\":10,\"b\":999999999999999999,\"c\":true,\"d\":false,\"e\":[],"
                  "\"f\":[\"\",\"]\"],\"g\":\"longer than two words\",\"h\":\"end\"}";
    const size_t length = strlen(line);

    assert_true(read_both_ways(cursor_make(line, length)));
    for (size_t at = 0; at < length; at++) {
        assert_false(read_both_ways(cursor_make(line, at)));
        for (unsigned step = 0; step <= UINT8_MAX; step++) {
            line[at] = (char)(line[at] + 1);
            read_both_ways(cursor_make(line, length));
        }
    }
}

static void a_flat_record_is_bounded_in_members_and_length(UNUSED void **state)
{
    for (int over = 0; over <= 1; over++) {
        AUTO_BUFFER struct buffer wide = buffer_make(1024), big = buffer_make(2 << 20);

        for (int i = 0; i < FLAT_MEMBERS_MAX + over; i++)
            buffer_printf(&wide, "%c\"key%02d\":%d", i ? ',' : '{', i, i);
        buffer_append_u8(&wide, '}');
        assert_int_equal(read_both_ways(buffer_view(&wide)), !over);
        buffer_printf(&big, "{\"a\":\"%*s\"}", FLAT_RECORD_MAX - 8 + over, "");
        assert_int_equal(read_both_ways(buffer_view(&big)), !over);
    }
}

static void *no_memory(UNUSED size_t size)
{
    return NULL;
}

static void a_flat_record_needs_no_memory_and_a_value_that_gets_none_fails(UNUSED void **state)
{
    AUTO_CLOSE int fd = fd_from_bytes("log", cursor_from_string("{\"event\":\"a\",\"b\":[]}\n"));
    CLEANUP(reader_close) struct reader *reader = NULL;
    struct record record;
    struct error error;
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    reader = reader_open(path, &error);
    assert_non_null(reader);
    json_set_alloc_funcs(no_memory, free);
    assert_int_equal(reader_next(reader, &record, &error), READING_RECORD);
    assert_true(record_is(&record, "a"));
    assert_null(record_member(&record, "b"));
    json_set_alloc_funcs(malloc, free);
    assert_int_equal(reader_next(reader, &record, &error), READING_FAILED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_not_plainly_flat_is_left_to_jansson),
        cmocka_unit_test(no_changed_byte_makes_the_two_readings_differ),
        cmocka_unit_test(a_flat_record_is_bounded_in_members_and_length),
        cmocka_unit_test(a_flat_record_needs_no_memory_and_a_value_that_gets_none_fails),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

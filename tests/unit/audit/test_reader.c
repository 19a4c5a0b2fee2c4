#include "audit/read/reader.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "audit/chain.h"
#include "base/fd.h"
#include "tests/unit/support/unit.h"

static char folder[32];

static int enter_folder(UNUSED void **state)
{
    snprintf(folder, sizeof(folder), "/tmp/fwctl-reader-XXXXXX");
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_folder(UNUSED void **state)
{
    static const char *const names[] = {"log", "log.1", "log.2", "log.9", "log.10", "link"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        unlink(names[i]);
    return rmdir(folder);
}

static void append(const char *path, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);

    assert_true(fd_write_all(fd, cursor_from_string(text)));
}

static struct reader *open_log(const char *path)
{
    struct error error;
    struct reader *reader = reader_open(path, &error);

    assert_non_null(reader);
    return reader;
}

/* Up to the end for now, each record as "FILE:LINE=N ", with 0 for one that is not an object. */
static void expect(struct reader *reader, const char *records)
{
    AUTO_BUFFER struct buffer seen = buffer_make(1024);
    struct record record;
    enum reading reading;
    struct error error;

    while ((reading = reader_next(reader, &record, &error)) == READING_RECORD)
        buffer_printf(&seen, "%s:%d=%d ", basename(record.file), (int)record.line_number,
                      (int)record_number(&record, "n"));
    assert_int_equal(reading, READING_END);
    assert_string_equal(buffer_string(&seen), records);
}

static void rotated_files_come_first_by_number_even_through_a_link(UNUSED void **state)
{
    CLEANUP(reader_close) struct reader *reader = NULL;

    append("log.2", "{\"n\":1}\n[1]\n\n");
    append("log.9", "{\"n\":2}\n{\"n\"");
    append("log.10", "{\"n\":3}\n");
    append("log", "{\"n\":4}\n");
    assert_int_equal(symlink("log", "link"), 0);
    reader = open_log("link");
    expect(reader, "log.2:1=1 log.2:2=0 log.2:3=0 log.9:1=2 log.9:2=0 log.10:1=3 log:1=4 ");
}

static void a_file_is_left_only_once_its_writer_has(UNUSED void **state)
{
    CLEANUP(reader_close) struct reader *reader = NULL;

    append("log", "");
    reader = open_log("log");
    expect(reader, "");
    append("log", "{\"n\":1}\n");
    expect(reader, "log:1=1 ");
    assert_int_equal(rename("log", "log.1"), 0);
    expect(reader, "");
    append("log", "");
    expect(reader, "");
    append("log.1", "{\"n\":2}\n");
    append("log", "{\"n\":3}\n");
    assert_int_equal(rename("log", "log.2"), 0);
    append("log", "{\"n\":4}\n");
    expect(reader, "log:2=2 log.2:1=3 log:1=4 ");
}

static void a_half_written_record_may_be_finished_or_replaced(UNUSED void **state)
{
    CLEANUP(reader_close) struct reader *reader = NULL;
    struct record fragment;

    append("log", "{\"n\":");
    reader = open_log("log");
    expect(reader, "");
    assert_true(reader_fragment(reader, &fragment));
    append("log", "1}");
    expect(reader, "log:1=1 ");
    append("log", "\n{\"other");
    expect(reader, "");
    assert_int_equal(truncate("log", 8), 0);
    append("log", "{\"n\":2}\n");
    expect(reader, "log:2=2 ");
    assert_false(reader_fragment(reader, &fragment));
}

static void a_line_that_is_too_long_counts_once(UNUSED void **state)
{
    CLEANUP(reader_close) struct reader *reader = NULL;

    append("log", "");
    assert_int_equal(truncate("log", 3 * AUDIT_RECORD_MAX + 5), 0);
    append("log", "\n{\"n\":1}\n");
    reader = open_log("log");
    expect(reader, "log:1=0 log:2=1 ");
}

static void the_writers_largest_number_does_not_spoil_a_record(UNUSED void **state)
{
    CLEANUP(reader_close) struct reader *reader = NULL;

    append("log", "{\"a\":18446744073709551615,\"b\":[18446744073709551615],\"n\":1}\n"
                  "{\"a\":1e9999,\"n\":2}\n");
    reader = open_log("log");
    expect(reader, "log:1=1 log:2=0 ");
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(rotated_files_come_first_by_number_even_through_a_link),
        IN_FOLDER(a_file_is_left_only_once_its_writer_has),
        IN_FOLDER(a_half_written_record_may_be_finished_or_replaced),
        IN_FOLDER(a_line_that_is_too_long_counts_once),
        IN_FOLDER(the_writers_largest_number_does_not_spoil_a_record),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "audit/chain.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "audit/file.h"
#include "audit/log.h"
#include "base/fd.h"
#include "tests/unit/support/audit_lines.h"

static void read_sample(struct buffer *sample)
{
    struct error error;

    assert_true(file_read(AT_FDCWD, "tests/samples/audit-log-v1/audit.jsonl", sample, &error));
}

static void recover_and_append(int fd, struct cursor note)
{
    CLEANUP(audit_free) struct audit_log log = {0};
    struct chain chain = chain_first();
    struct error error;

    if (!chain_recover(fd, &chain, &error))
        fail_msg("%s", error.message);
    assert_int_equal(fcntl(fd, F_SETFL, O_APPEND), 0);
    audit_init(&log, fd, "second", &chain);
    json_add_text(audit_begin(&log, "start"), "note", note);
    audit_end(&log);
    assert_true(audit_flush(&log));
}

static void a_kept_version_1_log_is_continued(UNUSED void **state)
{
    AUTO_CLOSE int fd = -1;
    size_t count;
    SCRATCH(sample);

    read_sample(&sample);
    fd = fd_from_bytes("log", buffer_view(&sample));
    count = audit_lines_check(fd);
    assert_true(count > 2);
    recover_and_append(fd, BYTES(""));
    assert_int_equal(audit_lines_check(fd), count + 1);
    assert_true(audit_lines_contain(fd, buffer_string(&sample)));
}

static void a_log_cut_at_any_byte_loses_only_an_incomplete_record(UNUSED void **state)
{
    size_t whole = 0;
    SCRATCH(sample);

    read_sample(&sample);
    for (size_t length = 0; length < buffer_length(&sample); length++) {
        AUTO_CLOSE int fd = fd_from_bytes("log", cursor_make(sample.storage, length));

        whole += sample.storage[length] == '\n';
        recover_and_append(fd, BYTES(""));
        assert_int_equal(audit_lines_check(fd), whole + 1);
    }
}

static void records_longer_than_a_read_are_found(UNUSED void **state)
{
    AUTO_CLOSE int fd = fd_from_bytes("log", BYTES(""));
    size_t count = 0;
    SCRATCH(note);

    /* Their lengths step across 4096, a byte at a time. */
    for (bytes_repeat(&note, 'a', 3850); buffer_length(&note) < 4000; count++) {
        recover_and_append(fd, buffer_view(&note));
        buffer_append_u8(&note, 'a');
    }
    assert_int_equal(audit_lines_check(fd), count);
}

static void a_foreign_file_is_refused_and_left_as_it_was(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"notes\n", "not a record"},
        {"notes", "not a record"},
        {"\n", "not a record"},
        {"notes\n{\"v\":1,\"seq\":0,", "not a record"},
        {"{\"name\":\"a\"}\n", "not a record"},
        {"{\"v\":1,\"seq\":0,\"prev\":\"\"}\nnotes", "not a record"},
        {"{\"v\":1,\"seq\":0,\"prev\":\"\"}\n{\"v\":1,\"seq\":7,", "not a record"},
        {"{\"v\":2,\"seq\":0,\"prev\":\"\"}\n", "version 2"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_CLOSE int fd = fd_from_bytes("log", cursor_from_string(cases[i][0]));
        struct chain chain = chain_first();
        struct error error;
        SCRATCH(content);

        assert_false(chain_recover(fd, &chain, &error));
        assert_non_null(strstr(error.message, cases[i][1]));
        audit_lines_read(fd, &content);
        assert_text(buffer_view(&content), cases[i][0]);
    }
}

static void a_log_has_one_writer_at_a_time(UNUSED void **state)
{
    AUTO_CLOSE int fd = fd_from_bytes("log", BYTES(""));
    struct audit_file first, second;
    struct chain chain;
    struct error error;
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    assert_true(audit_file_open(&first, path, &chain, &error));
    assert_false(audit_file_open(&second, path, &chain, &error));
    assert_non_null(strstr(error.message, "another sandbox is writing"));
    audit_file_close(&second);
    audit_file_close(&first);
    assert_true(audit_file_open(&second, path, &chain, &error));
    audit_file_close(&second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kept_version_1_log_is_continued),
        cmocka_unit_test(a_log_cut_at_any_byte_loses_only_an_incomplete_record),
        cmocka_unit_test(records_longer_than_a_read_are_found),
        cmocka_unit_test(a_foreign_file_is_refused_and_left_as_it_was),
        cmocka_unit_test(a_log_has_one_writer_at_a_time),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

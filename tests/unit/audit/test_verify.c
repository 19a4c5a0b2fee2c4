#include "audit/read/verify.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/fd.h"
#include "tests/unit/support/unit.h"

#define SAMPLES "tests/samples/audit-log-v1/"

static enum verify_outcome outcome_of(struct cursor log)
{
    AUTO_CLOSE int fd = fd_from_bytes("log", log);
    CLEANUP(verifier_free) struct verifier verifier = {0};
    CLEANUP(reader_close) struct reader *reader = NULL;
    struct public_key key;
    struct record record;
    struct error error;
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    reader = reader_open(path, &error);
    assert_non_null(reader);
    assert_true(seal_key_read(SAMPLES "seal.pub.pem", &key, &error));
    verifier_init(&verifier, &key, "");
    while (reader_next(reader, &record, &error) == READING_RECORD)
        assert_true(verifier_add(&verifier, &record, &error));
    if (reader_fragment(reader, &record))
        verifier_add_fragment(&verifier, &record);
    assert_true(verifier_finish(&verifier, &error));
    return verifier.outcome;
}

static void read_sample(struct buffer *sample)
{
    struct error error;

    assert_true(file_read(AT_FDCWD, SAMPLES "sealed.jsonl", sample, &error));
    assert_int_equal(outcome_of(buffer_view(sample)), VERIFY_WHOLE);
}

static void no_byte_can_be_changed(UNUSED void **state)
{
    AUTO_BUFFER struct buffer sample = buffer_make(AUDIT_RECORD_MAX);

    read_sample(&sample);
    for (size_t i = 0; i < buffer_length(&sample); i++) {
        sample.storage[i] ^= 1;
        if (outcome_of(buffer_view(&sample)) == VERIFY_WHOLE)
            fail_msg("a change to byte %zu went unseen", i);
        sample.storage[i] ^= 1;
    }
}

/* Only the last newline can go, as in chain_recover. */
static void a_log_that_is_cut_anywhere_is_incomplete(UNUSED void **state)
{
    AUTO_BUFFER struct buffer sample = buffer_make(AUDIT_RECORD_MAX);

    read_sample(&sample);
    for (size_t length = 0; length < buffer_length(&sample) - 1; length++)
        assert_int_equal(outcome_of(cursor_make(sample.storage, length)), VERIFY_INCOMPLETE);
}

static void the_last_seal_has_one_spelling_and_nothing_after_it(UNUSED void **state)
{
    static const char *const endings[] = {" }\n", "} \n", "}\r\n", ",\"a\":1}\n", "}\n\n", "}\nx"};
    AUTO_BUFFER struct buffer sample = buffer_make(AUDIT_RECORD_MAX);
    size_t length;

    read_sample(&sample);
    length = buffer_length(&sample) - strlen("}\n");
    for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
        buffer_truncate(&sample, length);
        buffer_append_string(&sample, endings[i]);
        assert_int_not_equal(outcome_of(buffer_view(&sample)), VERIFY_WHOLE);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_byte_can_be_changed),
        cmocka_unit_test(a_log_that_is_cut_anywhere_is_incomplete),
        cmocka_unit_test(the_last_seal_has_one_spelling_and_nothing_after_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "base/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fd.h"
#include "tests/unit/support/bytes.h"

static void the_largest_message_arrives_with_its_descriptors(UNUSED void **state)
{
    AUTO_CLOSE int file = fd_from_bytes("file", BYTES("content"));
    int ends[2], fds[MESSAGE_FDS_MAX], last;
    struct message message;
    SCRATCH(data);
    SCRATCH(content);

    for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
        fds[i] = file;
    bytes_repeat(&data, 'a', MESSAGE_DATA_MAX);
    assert_true(channel_open(ends));
    assert_true(channel_send(ends[0], 7, buffer_view(&data), fds, ARRAY_SIZE(fds)));
    assert_true(channel_receive(ends[1], &message));
    assert_int_equal(message.type, 7);
    assert_string_equal(message.data, buffer_string(&data));
    assert_int_equal(message.fd_count, MESSAGE_FDS_MAX);
    last = message.fds[MESSAGE_FDS_MAX - 1];
    assert_int_equal(fcntl(last, F_GETFD), FD_CLOEXEC);
    assert_true(fd_read_all(last, &content));
    assert_text(buffer_view(&content), "content");
    message_close(&message);
    assert_int_equal(fcntl(last, F_GETFD), -1);
    close(ends[0]);
    close(ends[1]);
}

static void each_failure_has_its_own_errno(UNUSED void **state)
{
    static const uint8_t zeros[sizeof(uint32_t) + MESSAGE_DATA_MAX + 1];
    const size_t malformed[] = {sizeof(uint32_t) - 1, sizeof(zeros)};
    struct message message;
    int ends[2];

    assert_true(channel_open(ends));
    assert_false(channel_send(ends[0], 1, cursor_make(zeros, MESSAGE_DATA_MAX + 1), NULL, 0));
    assert_int_equal(errno, EMSGSIZE);
    for (size_t i = 0; i < ARRAY_SIZE(malformed); i++) {
        assert_true(fd_write_all(ends[0], cursor_make(zeros, malformed[i])));
        assert_false(channel_receive(ends[1], &message));
        assert_int_equal(errno, EPROTO);
    }
    close(ends[0]);
    assert_false(channel_receive(ends[1], &message));
    assert_int_equal(errno, EPIPE);
    assert_false(channel_send_text(ends[1], 1, "no signal is raised"));
    assert_int_equal(errno, EPIPE);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_largest_message_arrives_with_its_descriptors),
        cmocka_unit_test(each_failure_has_its_own_errno),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Both ends of the link in one process, and one end against frames that a guest should not send. */
#include "tests/unit/support/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/vm/link.h"

enum {
    TURNS = 32,
    DUPLEX = LINK_READS | LINK_WRITES,
};

static struct link near, far;
static uint8_t block[LINK_DATA_MAX];

static int connect_to_null(UNUSED struct link *link, uint32_t target)
{
    return target ? open("/dev/null", O_RDWR) : -1;
}

static bool refuse(UNUSED struct link *link, UNUSED uint8_t type, UNUSED struct cursor data)
{
    return false;
}

static void make_pair(int type, int ends[2])
{
    assert_int_equal(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends), 0);
}

static int open_link(UNUSED void **state)
{
    int ends[2];

    make_pair(SOCK_STREAM, ends);
    near = (struct link){ends[0], LINK_DATA_MAX, 0, connect_to_null, .receive = refuse};
    far = (struct link){ends[1], LINK_DATA_MAX, 1, connect_to_null, .receive = refuse};
    link_begin(&near);
    link_begin(&far);
    return 0;
}

static int close_link(UNUSED void **state)
{
    link_free(&near);
    link_free(&far);
    return close_range(STDERR_FILENO + 1, ~0U, 0);
}

static void turn(void)
{
    for (int i = 0; i < TURNS; i++)
        assert_true(link_turn(&near, NULL, 0, 0) && link_turn(&far, NULL, 0, 0));
}

/* Makes a stream, and gives the test a socket at each end of it. */
static uint32_t join(int type, unsigned near_flags, unsigned far_flags, int outer[2])
{
    int first[2], second[2];

    make_pair(type, first);
    make_pair(type, second);
    outer[0] = first[0];
    outer[1] = second[0];
    return link_add(&far, link_add(&near, 0, first[1], near_flags), second[1], far_flags);
}

static void put(int fd, const char *text)
{
    assert_true(fd_write_all(fd, cursor_from_string(text)));
}

/* "" is the end of the stream. */
static void expect(int fd, const char *text)
{
    assert_int_equal(read(fd, block, sizeof(block)), strlen(text));
    assert_memory_equal(block, text, strlen(text));
}

/* Writes until the far end's reader is all that holds the stream up. */
static size_t stall(int fd)
{
    size_t total = 0;

    for (ssize_t count; (count = write(fd, block, sizeof(block))) > 0; turn())
        total += (size_t)count;
    assert_int_equal(errno, EAGAIN);
    return total;
}

static size_t drain(int fd)
{
    size_t total = 0;

    for (ssize_t count; (count = read(fd, block, sizeof(block))) > 0; turn())
        total += (size_t)count;
    return total;
}

static void each_half_ends_by_itself(UNUSED void **state)
{
    int ends[2];

    join(SOCK_STREAM, DUPLEX, DUPLEX, ends);
    put(ends[0], "question");
    shutdown(ends[0], SHUT_WR);
    turn();
    expect(ends[1], "question");
    expect(ends[1], "");
    put(ends[1], "answer");
    close(ends[1]);
    turn();
    expect(ends[0], "answer");
    expect(ends[0], "");
    assert_int_equal(near.count + far.count, 0);
}

static void a_stalled_stream_holds_up_no_other_and_loses_nothing(UNUSED void **state)
{
    int slow[2], quick[2];
    size_t total;

    join(SOCK_STREAM, DUPLEX, DUPLEX, slow);
    join(SOCK_SEQPACKET, DUPLEX, DUPLEX, quick);
    total = stall(slow[0]);
    put(quick[0], "one");
    put(quick[0], "two");
    turn();
    expect(quick[1], "one");
    expect(quick[1], "two");
    assert_false(link_is_flushed(&near));
    assert_int_equal(drain(slow[1]), total);
    assert_true(link_is_flushed(&near));
}

static void a_stream_goes_when_both_peers_leave_it_full(UNUSED void **state)
{
    int ends[2];

    join(SOCK_STREAM, DUPLEX, DUPLEX, ends);
    stall(ends[0]);
    stall(ends[1]);
    close(ends[0]);
    close(ends[1]);
    turn();
    assert_int_equal(near.count + far.count, 0);
}

static void an_idle_writer_learns_that_its_reader_has_gone(UNUSED void **state)
{
    int ends[2];

    join(SOCK_STREAM, LINK_WRITES | LINK_SHARED, LINK_READS, ends);
    close(ends[0]);
    turn();
    expect(ends[1], "");
    assert_int_equal(near.error, 0);
}

/* `*is_hurried`: whether the test gives up on the output. */
static void a_report_follows_the_output(void **state)
{
    const bool *is_hurried = *state;
    int output[2], reports[2];
    uint32_t first = join(SOCK_STREAM, LINK_WRITES, LINK_READS, output);

    link_order(&far, join(SOCK_SEQPACKET, LINK_WRITES, LINK_READS, reports), first, 0, 7);
    stall(output[1]);
    put(reports[1], "exited");
    turn();
    link_hurry(&far, 8);
    turn();
    assert_int_equal(read(reports[0], block, 1), -1);
    if (*is_hurried)
        link_hurry(&far, 7);
    else
        drain(output[0]);
    turn();
    expect(reports[0], "exited");
}

static void input_is_used_up_only_as_far_as_it_is_read(UNUSED void **state)
{
    int inputs[] = {fd_from_bytes("input", cursor_from_string("abcdef")), -1}, ends[2];

    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    put(ends[1], "abcdef");
    inputs[1] = ends[0];
    for (size_t i = 0; i < ARRAY_SIZE(inputs); i++) {
        assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
        link_add(&far, link_add(&near, 0, dup(inputs[i]), LINK_READS | LINK_SHARED), ends[1],
                 LINK_WRITES | LINK_METERED);
        turn();
        assert_int_equal(read(ends[0], block, 2), 2);
        close(ends[0]);
        turn();
        expect(inputs[i], "cdef");
        assert_int_equal(near.count + far.count, 0);
    }
}

/* Whether the near end still trusts the link after this frame, whose data starts with `number`. */
static bool survives(uint8_t type, uint32_t id, uint32_t length, uint32_t number)
{
    AUTO_BUFFER struct buffer frame = buffer_make(2 * sizeof(block));

    buffer_append_u8(&frame, type);
    buffer_append_u32(&frame, id);
    buffer_append_u32(&frame, length);
    buffer_append_u32(&frame, number);
    buffer_append(&frame, block, sizeof(block));
    buffer_truncate(&frame, 9 + MIN(length, sizeof(block)));
    assert_true(fd_write_all(far.fd, buffer_view(&frame)));
    return link_turn(&near, NULL, 0, 0);
}

static void a_senseless_frame_breaks_the_link(void **state)
{
    static const uint32_t frames[][4] = {
        {LINK_DATA, 2, LINK_DATA_MAX + 1, 0},
        {LINK_CREDIT, 2, 4, 1},
        {LINK_CREDIT, 2, 3, 0},
        {LINK_CONNECT, 0, 4, 1},
        {LINK_CONNECT, 2, 4, 1},
        {LINK_CONNECT, 4, 4, 1},
        {LINK_CONNECT, 3, 0, 0},
        {LINK_OTHER, 0, 0, 0},
    };
    int ends[2];

    for (size_t i = 0; i < ARRAY_SIZE(frames); i++) {
        join(SOCK_STREAM, DUPLEX, DUPLEX, ends);
        assert_true(survives(LINK_CREDIT, 2, 4, 0));
        assert_false(survives((uint8_t)frames[i][0], frames[i][1], frames[i][2], frames[i][3]));
        close_link(state);
        open_link(state);
    }
}

static void streams_and_their_windows_are_bounded(UNUSED void **state)
{
    int ends[2], count = 0;

    join(SOCK_STREAM, DUPLEX, DUPLEX, ends);
    near.count_max = 3;
    for (uint32_t id = 1; id < 20; id += 2)
        assert_true(survives(LINK_CONNECT, id, 4, 1));
    assert_int_equal(near.count, 3);
    while (survives(LINK_DATA, 2, LINK_DATA_MAX, 0))
        assert_true(++count < 1000);
}

#define LINK_TEST(name) cmocka_unit_test_setup_teardown(name, open_link, close_link)

int main(void)
{
    const struct CMUnitTest tests[] = {
        LINK_TEST(each_half_ends_by_itself),
        LINK_TEST(a_stalled_stream_holds_up_no_other_and_loses_nothing),
        LINK_TEST(a_stream_goes_when_both_peers_leave_it_full),
        LINK_TEST(an_idle_writer_learns_that_its_reader_has_gone),
        cmocka_unit_test_prestate_setup_teardown(a_report_follows_the_output, open_link, close_link,
                                                 &(bool){false}),
        cmocka_unit_test_prestate_setup_teardown(a_report_follows_the_output, open_link, close_link,
                                                 &(bool){true}),
        LINK_TEST(input_is_used_up_only_as_far_as_it_is_read),
        LINK_TEST(a_senseless_frame_breaks_the_link),
        LINK_TEST(streams_and_their_windows_are_bounded),
    };

    signal(SIGPIPE, SIG_IGN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What a guest sends to the relay's end of the link, which has a stream of each kind. */
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/vm/link.h"
#include "tests/fuzz/support/fuzz.h"

#define LENT "what the command is given to read"

enum {
    STREAMS = 8,
    SETTLING_TURNS = 8
};

static int peers[STREAMS];
static size_t peer_count;

static int open_socket(int type)
{
    int ends[2];

    if (peer_count == STREAMS)
        return -1;
    assert(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends) == 0);
    peers[peer_count++] = ends[0];
    return ends[1];
}

static int on_connect(UNUSED struct link *link, uint32_t target)
{
    return target > 1 ? -1 : open_socket(target ? SOCK_SEQPACKET : SOCK_STREAM);
}

static bool on_frame(struct link *link, uint8_t type, struct cursor data)
{
    assert(type >= LINK_OTHER && data.length <= link->frame_max);
    return type == LINK_OTHER;
}

static bool turn(struct link *link, int guest)
{
    bool is_linked = link_turn(link, NULL, 0, 0);
    char discarded[4096];

    assert(link->count <= link->count_max);
    while (read(guest, discarded, sizeof(discarded)) > 0)
        continue;
    return is_linked;
}

/* The guest cannot write to the caller's input, nor use up more of it than it was sent. */
static void check_input(int fd)
{
    struct cursor whole = cursor_from_string(LENT);
    SCRATCH(rest);

    assert(fd_read_all(fd, &rest) && buffer_length(&rest) <= whole.length);
    cursor_skip(&whole, whole.length - buffer_length(&rest));
    assert(same(whole, buffer_view(&rest)));
}

void fuzz(struct cursor input)
{
    struct link link = {.frame_max = LINK_DATA_MAX, .connect = on_connect, .receive = on_frame};
    AUTO_CLOSE int file = fd_from_bytes("input", cursor_from_string(LENT));
    int piped[2];
    bool is_linked;

    signal(SIGPIPE, SIG_IGN);
    link.fd = open_socket(SOCK_STREAM);
    link_begin(&link);
    link.count_max = STREAMS;
    assert(pipe(piped) == 0 && fd_write_all(piped[1], cursor_from_string(LENT)));
    close(piped[1]);
    link_add(&link, 0, dup(file), LINK_READS | LINK_SHARED);
    link_add(&link, 0, dup(piped[0]), LINK_READS | LINK_SHARED);
    link_add(&link, 0, open_socket(SOCK_STREAM), LINK_WRITES | LINK_SHARED);
    link_add(&link, 0, open_socket(SOCK_SEQPACKET), LINK_WRITES);
    for (is_linked = turn(&link, peers[0]); is_linked && !cursor_at_end(&input);) {
        assert(fd_write_all(peers[0], cursor_take_up_to(&input, piece_size())));
        is_linked = turn(&link, peers[0]);
    }
    for (int i = 0; is_linked && i < SETTLING_TURNS; i++)
        is_linked = turn(&link, peers[0]);
    assert(link.error == 0 && lseek(file, 0, SEEK_CUR) <= (off_t)strlen(LENT));
    check_input(file);
    check_input(piped[0]);
    link_free(&link);
    close(link.fd);
    close(piped[0]);
    while (peer_count > 0)
        close(peers[--peer_count]);
}

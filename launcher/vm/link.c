#include "launcher/vm/link.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/address.h"
#include "base/fd.h"

enum {
    HEADER_SIZE = 9,
    WINDOW = 128 << 10,
    STREAMS_MAX = 2048,
    OUT_FULL = 256 << 10, /* no stream is read while this much waits to be sent */
    OUT_MAX = 16 << 20,
    HELD_MAX = 1 << 20, /* more than a pipe or a terminal holds */
    SPARE_FDS = 32,
    TABLE_MAX = 16 << 20,
    ROLES = LINK_READS | LINK_WRITES | LINK_LISTENS,
};

struct link_stream {
    LIST_ENTRY(link_stream) entry;
    uint32_t id; /* of a listener, its target */
    int fd;
    unsigned flags; /* the roles that it still has */
    bool is_terminal, is_shared, is_metered;
    bool lends_file, lends_pipe;
    bool has_messages; /* each of which travels with its length before it */
    size_t write_max;  /* that cannot block, once poll has reported room */

    struct buffer incoming;
    bool has_ended, has_closed; /* at the other end */
    uint64_t sent, credited;
    size_t unread; /* written to a metered pipe, and not yet credited */

    uint32_t follows[2]; /* see link_order */
    bool is_waiting;     /* for those */
    uint64_t tag;
    uint64_t mark; /* as one of those: how far it must be credited */
};

static void send_frame(struct link *link, uint8_t type, uint32_t id, struct cursor data)
{
    buffer_append_u8(&link->out, type);
    buffer_append_u32(&link->out, id);
    buffer_append_u32(&link->out, (uint32_t)data.length);
    buffer_append_cursor(&link->out, data);
}

static void send_number(struct link *link, uint8_t type, uint32_t id, uint32_t number)
{
    number = htonl(number);
    send_frame(link, type, id, cursor_make(&number, sizeof(number)));
}

void link_send(struct link *link, uint8_t type, struct cursor data)
{
    send_frame(link, type, 0, data);
}

static struct link_stream *find(const struct link *link, uint32_t id)
{
    struct link_stream *stream;

    LIST_FOREACH(stream, &link->streams, entry)
        if (stream->id == id && !(stream->flags & LINK_LISTENS))
            return stream;
    return NULL;
}

static void stream_free(struct link *link, struct link_stream *stream)
{
    LIST_REMOVE(stream, entry);
    link->count--;
    close(stream->fd);
    buffer_free(&stream->incoming);
    free(stream);
}

uint32_t link_add(struct link *link, uint32_t id, int fd, unsigned flags)
{
    struct link_stream *stream = link->count < link->count_max ? malloc(sizeof(*stream)) : NULL;
    struct stat status;
    bool is_shared = flags & LINK_SHARED, lends = is_shared && flags & LINK_READS;
    int type = 0;

    if (!stream || fstat(fd, &status) < 0) {
        if (id && !(flags & LINK_LISTENS))
            send_frame(link, LINK_CLOSE, id, cursor_make(NULL, 0));
        free(stream);
        fd_close(&fd);
        return 0;
    }
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)});
    *stream = (struct link_stream){
        .id = id ?: (link->last_id += 2),
        .fd = fd,
        .flags = flags & ROLES,
        .is_terminal = isatty(fd),
        .is_shared = is_shared,
        .is_metered = flags & LINK_METERED,
        .lends_file = lends && S_ISREG(status.st_mode),
        .lends_pipe = lends && S_ISFIFO(status.st_mode),
        .has_messages = type == SOCK_SEQPACKET && !is_shared,
        .write_max = S_ISREG(status.st_mode) || fcntl(fd, F_GETFL) & O_NONBLOCK ? WINDOW : PIPE_BUF,
        .incoming = buffer_make(WINDOW),
    };
    LIST_INSERT_HEAD(&link->streams, stream, entry);
    link->count++;
    return stream->id;
}

void link_order(struct link *link, uint32_t id, uint32_t first, uint32_t second, uint64_t tag)
{
    struct link_stream *stream = find(link, id);

    if (!stream)
        return;
    memcpy(stream->follows, (uint32_t[]){first, second}, sizeof(stream->follows));
    stream->tag = tag;
}

void link_hurry(struct link *link, uint64_t tag)
{
    struct link_stream *stream;

    LIST_FOREACH(stream, &link->streams, entry)
        if (stream->is_waiting && stream->tag == tag)
            memset(stream->follows, 0, sizeof(stream->follows));
}

void link_listen(struct link *link, int fd, uint32_t target)
{
    link_add(link, target, fd, LINK_LISTENS);
}

void link_unlisten(struct link *link, uint32_t target)
{
    for (struct link_stream *stream = LIST_FIRST(&link->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, entry);
        if (stream->flags & LINK_LISTENS && stream->id == target)
            stream_free(link, stream);
    }
}

int link_descriptor(const struct link *link, uint32_t id)
{
    const struct link_stream *stream = find(link, id);

    return stream ? stream->fd : -1;
}

static bool is_ready(int fd, short events, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = events}, 1, timeout_ms) > 0;
}

static size_t count_unread(int fd)
{
    int count = 0;

    ioctl(fd, FIONREAD, &count);
    return (size_t)count;
}

/* What a stream lends stays in its file or pipe, until use_up(). */
static ssize_t take(const struct link_stream *stream, uint8_t *block, size_t size)
{
    ssize_t count;
    int copy[2];

    if (stream->lends_file)
        return pread(stream->fd, block, size,
                     lseek(stream->fd, 0, SEEK_CUR) + (off_t)(stream->sent - stream->credited));
    if (!stream->lends_pipe)
        return read(stream->fd, block, size);
    if (pipe2(copy, O_CLOEXEC) < 0)
        return -1;
    count = tee(stream->fd, copy[1], size, SPLICE_F_NONBLOCK);
    if (count > 0)
        count = read(copy[0], block, size);
    fd_close(&copy[0]);
    fd_close(&copy[1]);
    return count;
}

/* Another reader of the pipe may have been quicker. */
static void use_up(struct link_stream *stream, uint32_t count)
{
    uint8_t block[LINK_DATA_MAX];

    stream->credited += count;
    if (stream->lends_file)
        lseek(stream->fd, count, SEEK_CUR);
    else if (stream->lends_pipe &&
             read(stream->fd, block, MIN(count, count_unread(stream->fd))) < 0)
        stream->flags = 0;
}

/* A peer that has gone is no loss, and nohup leaves an input that is open only for writing. */
static void note_failure(struct link *link, const struct link_stream *stream)
{
    if (stream->is_shared && !stream->is_terminal && errno != EPIPE && errno != ECONNRESET &&
        !(errno == EBADF && stream->flags & LINK_READS))
        link->error = errno;
}

/* A terminal has no half that could stay open. */
static void read_stream(struct link *link, struct link_stream *stream)
{
    uint8_t block[LINK_DATA_MAX];
    size_t prefix = stream->has_messages ? sizeof(uint16_t) : 0;
    ssize_t count = take(stream, block + prefix, sizeof(block) - prefix);

    if (count > 0) {
        memcpy(block, &(uint16_t){htons((uint16_t)count)}, prefix);
        send_frame(link, LINK_DATA, stream->id, cursor_make(block, prefix + (size_t)count));
        stream->sent += prefix + (size_t)count;
    } else if (count == 0 || errno != EAGAIN) {
        if (count == 0)
            send_frame(link, LINK_END, stream->id, cursor_make(NULL, 0));
        else
            note_failure(link, stream);
        stream->flags = count == 0 && !stream->is_terminal ? stream->flags & LINK_WRITES : 0;
    }
}

static void write_stream(struct link *link, struct link_stream *stream)
{
    struct cursor rest = buffer_view(&stream->incoming), part;
    size_t written = 0;

    if (stream->is_metered) /* with one page, it has room only once it is empty */
        fcntl(stream->fd, F_SETPIPE_SZ, 1);
    while (!cursor_at_end(&rest) && is_ready(stream->fd, POLLOUT, 0)) {
        struct cursor after = rest;
        ssize_t count = -1;

        errno = EPROTO;
        if (!stream->has_messages)
            count = write(stream->fd, rest.data, MIN(rest.length, stream->write_max));
        else if (cursor_take_u16_prefixed(&after, &part) &&
                 send(stream->fd, part.data, part.length, MSG_DONTWAIT) >= 0)
            count = (ssize_t)(rest.length - after.length);
        if (count < 0 && errno != EAGAIN) {
            note_failure(link, stream);
            stream->flags &= ~(unsigned)LINK_WRITES;
        }
        if (count < 0)
            break;
        cursor_skip(&rest, (size_t)count);
        written += (size_t)count;
    }
    buffer_consume(&stream->incoming, written);
    if (stream->is_metered)
        stream->unread += written;
    else if (written > 0)
        send_number(link, LINK_CREDIT, stream->id, (uint32_t)written);
}

static void read_meter(struct link *link, struct link_stream *stream)
{
    size_t left = stream->unread > 0 ? count_unread(stream->fd) : 0;

    if (left >= stream->unread)
        return;
    send_number(link, LINK_CREDIT, stream->id, (uint32_t)(stream->unread - left));
    stream->unread = left;
}

static void accept_stream(struct link *link, const struct link_stream *listener)
{
    int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    uint32_t id;

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    id = link_add(link, 0, fd, LINK_READS | LINK_WRITES);
    if (id)
        send_number(link, LINK_CONNECT, id, listener->id);
}

/* Whether the streams that this one follows have delivered what they held when it had news. */
static bool has_waited(struct link *link, struct link_stream *stream)
{
    bool is_over = true;

    for (size_t i = 0; i < ARRAY_SIZE(stream->follows); i++) {
        struct link_stream *first = stream->follows[i] ? find(link, stream->follows[i]) : NULL;

        if (!first)
            continue;
        if (!stream->is_waiting)
            first->mark = first->sent + HELD_MAX;
        if (!(first->flags & LINK_READS) || !is_ready(first->fd, POLLIN, 0))
            first->mark = MIN(first->mark, first->sent);
        is_over &= first->credited >= first->mark;
    }
    stream->is_waiting = !is_over;
    return is_over;
}

/* Does what follows from the stream's state, which may be to free it. */
static void settle(struct link *link, struct link_stream *stream)
{
    size_t held = buffer_length(&stream->incoming);

    read_meter(link, stream);
    if (stream->flags & LINK_WRITES && held + stream->unread == 0 &&
        (stream->has_ended || stream->has_closed)) {
        if (!stream->is_shared && stream->has_ended)
            shutdown(stream->fd, SHUT_WR);
        else if (!stream->is_shared)
            setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                       sizeof(struct linger));
        stream->flags = stream->is_terminal ? 0 : stream->flags & LINK_READS;
    }
    if (stream->flags & LINK_WRITES)
        return;
    if (stream->flags || (stream->credited < stream->sent && !stream->has_closed)) {
        if (held > 0) /* it has nowhere to go, and the other end may be waiting for it likewise */
            send_number(link, LINK_CREDIT, stream->id, (uint32_t)held);
        buffer_consume(&stream->incoming, held);
        return;
    }
    if (!stream->has_closed)
        send_frame(link, LINK_CLOSE, stream->id, cursor_make(NULL, 0));
    stream_free(link, stream);
}

static bool take_frame(struct link *link, uint8_t type, uint32_t id, struct cursor data)
{
    struct link_stream *stream = find(link, id);
    uint32_t number;

    if (type >= LINK_OTHER)
        return link->receive(link, type, data);
    if (type == LINK_CONNECT) {
        if (stream || id == 0 || id % 2 == link->last_id % 2 || !cursor_take_u32(&data, &number))
            return false;
        link_add(link, id, link->count < link->count_max ? link->connect(link, number) : -1,
                 LINK_READS | LINK_WRITES);
        return true;
    }
    if (!stream) /* this frame and our LINK_CLOSE have crossed */
        return true;
    if (type == LINK_CREDIT) {
        if (!cursor_take_u32(&data, &number) || number > stream->sent - stream->credited)
            return false;
        use_up(stream, number);
    } else if (type == LINK_END) {
        stream->has_ended = true;
    } else if (type == LINK_CLOSE) {
        stream->has_closed = true;
        stream->flags &= LINK_WRITES;
    } else {
        buffer_append_cursor(&stream->incoming, data);
    }
    return !stream->incoming.failed;
}

static bool read_frames(struct link *link)
{
    uint8_t *room = buffer_reserve(&link->in, WINDOW);
    ssize_t count = room ? read(link->fd, room, WINDOW) : 0;

    if (count <= 0)
        return count < 0 && errno == EAGAIN;
    buffer_commit(&link->in, (size_t)count);
    for (;;) {
        struct cursor rest = buffer_view(&link->in), data;
        uint32_t id, length;
        uint8_t type;

        if (!cursor_take_u8(&rest, &type) || !cursor_take_u32(&rest, &id) ||
            !cursor_take_u32(&rest, &length))
            return true;
        if (length > link->frame_max || !cursor_take(&rest, length, &data))
            return length <= link->frame_max;
        if (!take_frame(link, type, id, data))
            return false;
        buffer_consume(&link->in, HEADER_SIZE + length);
    }
}

static bool write_frames(struct link *link)
{
    struct cursor bytes = buffer_view(&link->out);
    ssize_t count = bytes.length > 0 ? write(link->fd, bytes.data, bytes.length) : 0;

    if (count > 0)
        buffer_consume(&link->out, (size_t)count);
    return !link->out.failed && (count >= 0 || errno == EAGAIN);
}

/* A stream that is only written is watched for its reader's end, as `tail -f` would. */
static struct pollfd interest(const struct link *link, const struct link_stream *stream)
{
    uint64_t ahead_max = stream->lends_pipe ? 0 : WINDOW - LINK_DATA_MAX;
    bool has_room = buffer_length(&link->out) < OUT_FULL && !stream->is_waiting &&
                    stream->sent - stream->credited <= ahead_max;
    bool accepts = stream->flags & LINK_LISTENS && link->count < link->count_max;
    bool reads = has_room && (stream->flags & LINK_READS || accepts);
    bool writes =
        stream->flags & LINK_WRITES && buffer_length(&stream->incoming) + stream->unread > 0;

    return (struct pollfd){.fd = reads || writes || stream->flags == LINK_WRITES ? stream->fd : -1,
                           .events = (short)((reads ? POLLIN : 0) | (writes ? POLLOUT : 0))};
}

bool link_turn(struct link *link, struct pollfd *others, size_t count, int timeout_ms)
{
    AUTO_FREE struct pollfd *fds = calloc(link->count + count + 1, sizeof(*fds));
    struct link_stream *stream, *next;
    struct pollfd *polled = fds;

    if (!fds || !write_frames(link))
        return false;
    LIST_FOREACH(stream, &link->streams, entry)
        *polled++ = interest(link, stream);
    for (size_t i = 0; i < count; i++)
        polled[i] = others[i];
    polled[count] =
        (struct pollfd){link->fd, POLLIN | (buffer_length(&link->out) ? POLLOUT : 0), 0};
    if (poll(fds, link->count + count + 1, timeout_ms) < 0 && errno != EINTR)
        return false;
    for (size_t i = 0; i < count; i++)
        others[i] = polled[i];
    LIST_FOREACH(stream, &link->streams, entry) /* ahead of the news that its reader has exited */
        read_meter(link, stream);
    stream = LIST_FIRST(&link->streams); /* new ones go before it */
    for (const struct pollfd *fd = fds; stream; stream = LIST_NEXT(stream, entry), fd++) {
        if (fd->events & POLLOUT && fd->revents)
            write_stream(link, stream);
        if (stream->flags == LINK_WRITES && fd->revents & ~(POLLIN | POLLOUT))
            stream->flags = 0;
        if (!(fd->events & POLLIN) || !(fd->revents & ~POLLOUT))
            continue;
        if (stream->flags & LINK_LISTENS)
            accept_stream(link, stream);
        else if (has_waited(link, stream))
            read_stream(link, stream);
    }
    if (polled[count].revents & ~POLLOUT && !read_frames(link))
        return false;
    for (stream = LIST_FIRST(&link->streams); stream; stream = next) {
        next = LIST_NEXT(stream, entry);
        settle(link, stream);
    }
    LIST_FOREACH(stream, &link->streams, entry)
        if (stream->is_waiting && has_waited(link, stream))
            read_stream(link, stream);
    return true;
}

bool link_is_flushed(const struct link *link)
{
    const struct link_stream *stream;

    LIST_FOREACH(stream, &link->streams, entry)
        if (stream->credited < stream->sent ||
            (stream->flags & (LINK_READS | LINK_LISTENS) && is_ready(stream->fd, POLLIN, 0)))
            return false;
    return true;
}

void link_begin(struct link *link)
{
    struct rlimit files = {0};

    getrlimit(RLIMIT_NOFILE, &files);
    link->count_max = MIN(STREAMS_MAX, files.rlim_cur - MIN(files.rlim_cur, SPARE_FDS));
    link->in = buffer_make(HEADER_SIZE + link->frame_max + WINDOW);
    link->out = buffer_make(OUT_MAX);
}

void link_free(struct link *link)
{
    for (struct link_stream *stream = LIST_FIRST(&link->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, entry);
        stream_free(link, stream);
    }
    buffer_free(&link->in);
    buffer_free(&link->out);
}

/* On loopback a refusal comes at once. A server whose backlog is full is left to take its time. */
int link_connect_loopback(uint16_t port, int patience_ms)
{
    static const struct address loopbacks[] = {ADDRESS_LOOPBACK_V4, ADDRESS_LOOPBACK_V6};

    for (size_t i = 0; i < ARRAY_SIZE(loopbacks); i++) {
        union socket_address address;
        socklen_t size = endpoint_to_socket(&(struct endpoint){loopbacks[i], port}, &address);
        AUTO_CLOSE int fd =
            socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        struct pollfd outcome = {.fd = fd, .events = POLLOUT};

        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        if ((connect(fd, &address.any, size) == 0 || errno == EINPROGRESS) &&
            poll(&outcome, 1, patience_ms) >= 0 && !(outcome.revents & POLLERR))
            return fd_steal(&fd);
    }
    return -1;
}

/* proc_net(5): the fifth word of a socket's line is "TX_QUEUE:RX_QUEUE". */
bool link_tcp_is_sending(int proc)
{
    AUTO_BUFFER struct buffer table = buffer_make(TABLE_MAX);
    struct cursor lines, line, word, queue;
    struct error ignored;
    uint64_t bytes;

    file_read(proc, "net/tcp", &table, &ignored);
    file_read(proc, "net/tcp6", &table, &ignored);
    for (lines = buffer_view(&table); cursor_take_field(&lines, '\n', &line);) {
        word = line;
        for (int i = 0; i < 5; i++)
            cursor_take_word(&line, &word);
        if (cursor_take_until(&word, ':', &queue) &&
            cursor_to_number(queue, 16, UINT32_MAX, &bytes) && bytes > 1) /* a FIN counts as 1 */
            return true;
    }
    return false;
}

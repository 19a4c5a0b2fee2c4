#include "proxy/io/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    COPY_SIZE = 64 * 1024,
    BULK_SIZE = 32 * 1024, /* below this, one copy costs less than the pipe's bookkeeping */
    BUFFER_MAX = 256 * 1024,
    PIPE_SIZE = 1 << 20,
};

static void pipe_close(struct pipe *pipe)
{
    close(pipe->ends[0]);
    close(pipe->ends[1]);
    *pipe = (struct pipe){0};
}

/* Past the user's limit, a new pipe has two pages and cannot grow. Copying is faster than that. */
static bool pipe_open(struct pipe *pipe)
{
    if (pipe2(pipe->ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return false;
    pipe->is_open = true;
    if (fcntl(pipe->ends[1], F_SETPIPE_SZ, PIPE_SIZE) < PIPE_SIZE)
        pipe_close(pipe);
    return pipe->is_open;
}

static struct pipe *pipes_borrow(struct pipes *pipes)
{
    for (struct pipe *pipe = pipes->items; pipe < pipes->items + PIPES_MAX; pipe++) {
        if (pipe->is_lent || (!pipe->is_open && pipes->is_refused))
            continue;
        if (pipe->is_open || pipe_open(pipe)) {
            pipe->is_lent = pipe->was_used = true;
            return pipe;
        }
        pipes->is_refused = true;
    }
    return NULL;
}

/* A pipe that still holds data is closed. */
static void pipe_give_back(struct pipe *pipe)
{
    pipe->is_lent = false;
    if (pipe->length > 0)
        pipe_close(pipe);
}

void pipes_trim(struct pipes *pipes)
{
    for (struct pipe *pipe = pipes->items; pipe < pipes->items + PIPES_MAX; pipe++) {
        if (pipe->is_open && !pipe->is_lent && !pipe->was_used)
            pipe_close(pipe);
        pipe->was_used = false;
    }
    pipes->is_refused = false;
}

static void on_ready(evutil_socket_t fd, UNUSED short events, void *context)
{
    struct poller *poller = context;

    poller->count = epoll_wait(fd, poller->batch, POLLER_BATCH, 0);
    for (poller->next = 0; poller->next < poller->count;) {
        const struct epoll_event *edge = &poller->batch[poller->next++];
        bool has_news = edge->events & (EPOLLERR | EPOLLHUP | EPOLLRDHUP | EPOLLPRI);
        struct stream *stream = edge->data.ptr;

        if (!stream)
            continue;
        stream->has_news |= has_news;
        stream->is_readable |= has_news || edge->events & EPOLLIN;
        stream->is_writable |= (edge->events & (EPOLLOUT | EPOLLERR | EPOLLHUP)) != 0;
        stream->wake(stream->owner);
    }
}

bool poller_open(struct poller *poller, struct event_base *base)
{
    int fd = epoll_create1(EPOLL_CLOEXEC);

    *poller = (struct poller){.base = base};
    return fd >= 0 &&
           event_assign(&poller->event, base, fd, EV_READ | EV_PERSIST, on_ready, poller) == 0 &&
           event_add(&poller->event, NULL) == 0;
}

void stream_on_event(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct stream *stream = context;

    stream->wake(stream->owner);
}

bool stream_open(struct stream *stream, struct poller *poller, int fd, void (*wake)(void *),
                 void *owner)
{
    struct epoll_event edges = {EPOLLIN | EPOLLOUT | EPOLLPRI | EPOLLRDHUP | EPOLLET,
                                {.ptr = stream}};

    *stream = (struct stream){
        .fd = fd,
        .poller = poller,
        .wake = wake,
        .owner = owner,
        .in = buffer_make(BUFFER_MAX),
        .out = buffer_make(BUFFER_MAX),
    };
    if (fd < 0 || epoll_ctl(event_get_fd(&poller->event), EPOLL_CTL_ADD, fd, &edges) == 0)
        return true;
    close(fd);
    return false;
}

static void drop_output(struct stream *stream)
{
    buffer_free(&stream->out);
    if (stream->pipe)
        pipe_give_back(STEAL(stream->pipe));
}

void stream_close(struct stream *stream)
{
    while (stream->layer) {
        struct layer *top = stream->layer;

        stream->layer = top->lower;
        top->type->free(top);
    }
    /* The close takes it out of epoll, but not out of the batch in hand. */
    for (int i = stream->poller->next; i < stream->poller->count; i++)
        if (stream->poller->batch[i].data.ptr == stream)
            stream->poller->batch[i].data.ptr = NULL;
    if (stream->fd >= 0)
        close(stream->fd);
    buffer_free(&stream->in);
    drop_output(stream);
}

void stream_abort(struct stream *stream)
{
    stream->is_aborted = true;
    setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
               sizeof(struct linger));
}

/* A reset is reported once, perhaps to a write; reads after that just end. EPIPE follows a FIN. */
static enum io read_result(struct stream *stream, ssize_t count)
{
    if (count > 0) {
        stream->received += (size_t)count;
        stream->is_bulk = count >= BULK_SIZE;
        return IO_MOVED;
    }
    if (count < 0 && errno == EAGAIN)
        return IO_BLOCKED;
    if (count < 0 && !stream->error)
        stream->error = errno;
    stream->has_ended = true;
    return stream->error && stream->error != EPIPE ? IO_FAILED : IO_ENDED;
}

/* `bytes` are good until the next call. A block on the stack would be probed at each call. */
static enum io read_block(struct stream *stream, size_t size, struct cursor *bytes)
{
    static uint8_t block[COPY_SIZE];
    ssize_t count;

    if (stream->has_ended)
        return stream_has_failed(stream) ? IO_FAILED : IO_ENDED;
    count = layer_read(stream, stream->layer, block, size);
    *bytes = cursor_make(block, (size_t)MAX(count, 0));
    return read_result(stream, count);
}

enum io stream_fill(struct stream *stream)
{
    struct cursor bytes;
    enum io result = read_block(stream, COPY_SIZE, &bytes);

    if (result != IO_MOVED)
        return result;
    buffer_append_cursor(&stream->in, bytes);
    if (!stream->in.failed)
        return IO_MOVED;
    /* What follows the bytes that were lost must never be read. */
    stream->error = ENOMEM;
    stream->has_ended = true;
    return IO_FAILED;
}

void stream_consume(struct stream *stream, size_t count)
{
    buffer_consume(&stream->in, count);
    if (buffer_length(&stream->in) == 0)
        buffer_free(&stream->in);
}

static void break_stream(struct stream *stream, int error)
{
    stream->error = stream->error ?: error;
    stream->is_broken = stream->is_readable = stream->has_news = true;
}

/* Returns how many bytes are dealt with, which for a broken stream is all of them. */
static size_t write_result(struct stream *stream, ssize_t count, size_t wanted)
{
    if (count >= 0) {
        stream->sent += (size_t)count;
        return (size_t)count;
    }
    if (errno == EAGAIN)
        return 0;
    break_stream(stream, errno);
    return wanted;
}

static ssize_t write_metered(struct stream *stream, struct cursor bytes)
{
    uint64_t left = UINT64_MAX;
    ssize_t count;

    for (const struct meter *meter = &stream->meter; meter; meter = meter->next)
        if (meter->spent)
            left = MIN(left, meter->limit - MIN(*meter->spent, meter->limit));
    stream->is_overdrawn = left == 0;
    if (stream->is_overdrawn)
        return layer_fail(EAGAIN);
    count = layer_write(stream, stream->layer, cursor_take_up_to(&bytes, left));
    for (const struct meter *meter = &stream->meter; meter; meter = meter->next)
        if (meter->spent)
            *meter->spent += (size_t)MAX(count, 0);
    return count;
}

static void write_some(struct stream *stream, struct cursor *bytes)
{
    size_t count = 1;

    while (!cursor_at_end(bytes) && count > 0 && !stream->is_broken) {
        count = write_result(stream, write_metered(stream, *bytes), bytes->length);
        cursor_skip(bytes, count);
    }
}

/* Takes what a layer's flush or shut returned. False if that must be tried again. */
static bool settle(struct stream *stream, int error)
{
    if (error && error != EAGAIN)
        break_stream(stream, error);
    return error != EAGAIN;
}

bool stream_flush(struct stream *stream)
{
    struct cursor bytes = buffer_view(&stream->out);
    struct pipe *pipe = stream->pipe;

    /* With a piece missing from the output, all that is left is to cut the connection. */
    if (stream->out.failed) {
        break_stream(stream, ENOMEM);
        stream_abort(stream);
        shutdown(stream->fd, SHUT_RD);
    }
    /* Nothing is spliced while `out` has content, so what is in the pipe is the older. */
    while (pipe && pipe->length > 0 && stream->is_writable && !stream->is_broken) {
        ssize_t count = splice(pipe->ends[0], NULL, stream->fd, NULL, pipe->length,
                               SPLICE_F_MOVE | SPLICE_F_NONBLOCK);

        stream->is_writable = count >= 0 || errno != EAGAIN;
        pipe->length -= write_result(stream, count, 0);
    }
    if (!stream->is_broken) {
        if (pipe && pipe->length > 0)
            return false;
        write_some(stream, &bytes);
    }
    if (!stream->is_broken && !cursor_at_end(&bytes)) {
        buffer_consume(&stream->out, buffer_length(&stream->out) - bytes.length);
        return false;
    }
    drop_output(stream);
    return stream->is_broken || !stream->layer ||
           settle(stream, stream->layer->type->flush(stream->layer));
}

bool stream_shut(struct stream *stream)
{
    if (!stream->is_shut && stream_flush(stream))
        stream->is_shut = stream->is_broken || settle(stream, layer_shut(stream, stream->layer));
    return stream->is_shut;
}

/* Returns 0 if the bytes should be copied instead. That also settles why a splice gave nothing. */
static size_t splice_in(struct stream *from, struct stream *to, struct pipes *pipes, size_t limit)
{
    struct pipe *pipe;
    ssize_t count;

    if (!from->is_bulk || !from->is_readable || from->has_ended || to->is_broken || from->layer ||
        to->layer || to->meter.spent || to->meter.next || !(pipe = pipes_borrow(pipes)))
        return 0;
    count = splice(from->fd, NULL, pipe->ends[1], NULL, limit, SPLICE_F_MOVE | SPLICE_F_NONBLOCK);
    if (count <= 0) {
        if (count < 0 && errno != EAGAIN && !from->error)
            from->error = errno;
        pipe_give_back(pipe);
        return 0;
    }
    read_result(from, count);
    pipe->length = (size_t)count;
    to->pipe = pipe;
    stream_flush(to);
    return (size_t)count;
}

static size_t write_or_keep(struct stream *stream, struct cursor bytes)
{
    size_t length = bytes.length;

    write_some(stream, &bytes);
    if (!stream->is_broken)
        buffer_append_cursor(&stream->out, bytes);
    return length;
}

enum io stream_pass(struct stream *from, struct stream *to, struct pipes *pipes, uint64_t *limit)
{
    struct cursor bytes = buffer_view(&from->in);
    size_t count;

    if (!stream_flush(to))
        return IO_BLOCKED;
    if (!cursor_at_end(&bytes)) {
        count = write_or_keep(to, cursor_take_up_to(&bytes, MIN(*limit, COPY_SIZE)));
        stream_consume(from, count);
    } else if ((count = splice_in(from, to, pipes, MIN(*limit, PIPE_SIZE))) == 0) {
        enum io result = read_block(from, MIN(*limit, COPY_SIZE), &bytes);

        if (result != IO_MOVED)
            return result;
        count = write_or_keep(to, bytes);
    }
    *limit -= count;
    return IO_MOVED;
}

enum io stream_pump(struct stream *from, struct stream *to, struct pipes *pipes, int turns)
{
    enum io result = IO_MOVED;
    uint64_t unlimited = UINT64_MAX;

    while (turns-- > 0 && result == IO_MOVED)
        result = stream_pass(from, to, pipes, &unlimited);
    return result;
}

bool stream_pass_ends(struct stream *a, enum io from_a, struct stream *b, enum io from_b)
{
    if (from_a == IO_ENDED && from_b == IO_ENDED && !a->layer && !b->layer)
        return true;
    if (from_a == IO_ENDED)
        stream_shut(b);
    if (from_b == IO_ENDED)
        stream_shut(a);
    return from_a == IO_ENDED && from_b == IO_ENDED && a->is_shut && b->is_shut;
}

bool stream_has_failed(struct stream *stream)
{
    int error = 0;

    /* Trouble comes as a readable edge, so without a new one there is nothing to ask the kernel. */
    if (stream->has_news && stream->is_readable && !stream->error) {
        getsockopt(stream->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
        stream->error = error;
        stream->is_broken |= error != 0;
        stream->is_readable = !stream->has_ended;
    }
    return stream->error && stream->error != EPIPE;
}

size_t stream_backlog(const struct stream *stream)
{
    size_t held = buffer_length(&stream->out) + (stream->pipe ? stream->pipe->length : 0);
    int queued = 0;

    if (stream->is_broken)
        return 0;
    for (const struct layer *layer = stream->layer; layer; layer = layer->lower)
        held += layer->type->backlog(layer);
    ioctl(stream->fd, SIOCOUTQ, &queued);
    queued -= stream->is_shut; /* a FIN counts as one */
    return (size_t)MAX(queued, 0) + held;
}

bool stream_is_quiet(struct stream *stream)
{
    return buffer_length(&stream->in) == 0 && stream_fill(stream) == IO_BLOCKED;
}

bool stream_has_input(const struct stream *stream)
{
    return buffer_length(&stream->in) > 0 || recv(stream->fd, &(char){0}, 1, MSG_PEEK) > 0;
}

void layer_push(struct stream *stream, struct layer *layer, const struct layer_type *type)
{
    *layer = (struct layer){type, stream, stream->layer};
    stream->layer = layer;
}

ssize_t layer_fail(int error)
{
    errno = error;
    return -1;
}

ssize_t layer_read(struct stream *stream, struct layer *layer, uint8_t *block, size_t size)
{
    ssize_t count;

    if (layer)
        return layer->type->read(layer, block, size);
    if (!stream->is_readable)
        return layer_fail(EAGAIN);
    count = recv(stream->fd, block, size, 0);
    /* A short read has emptied the socket, and whatever comes next brings a new edge. */
    if (count > 0)
        stream->is_readable = (size_t)count == size || stream->has_news;
    else
        stream->is_readable = stream->layer && (count == 0 || errno != EAGAIN);
    return count;
}

ssize_t layer_write(struct stream *stream, struct layer *layer, struct cursor bytes)
{
    ssize_t count;

    if (layer)
        return layer->type->write(layer, bytes);
    if (!stream->is_writable)
        return layer_fail(EAGAIN);
    count = send(stream->fd, bytes.data, bytes.length, MSG_NOSIGNAL);
    stream->is_writable = count >= 0 || errno != EAGAIN;
    return count;
}

int layer_shut(struct stream *stream, struct layer *layer)
{
    if (layer)
        return layer->type->shut(layer);
    shutdown(stream->fd, SHUT_WR);
    return 0;
}

int layer_drain(struct layer *layer, struct buffer *bytes)
{
    if (bytes->failed)
        return ENOMEM;
    while (buffer_length(bytes) > 0) {
        ssize_t count = layer_write(layer->stream, layer->lower, buffer_view(bytes));

        if (count < 0)
            return errno;
        buffer_consume(bytes, (size_t)count);
    }
    buffer_free(bytes);
    return layer->lower ? layer->lower->type->flush(layer->lower) : 0;
}

ssize_t layer_give(struct buffer *bytes, uint8_t *block, size_t size)
{
    struct cursor front = buffer_view(bytes);
    size_t count = MIN(size, front.length);

    if (cursor_at_end(&front))
        return layer_fail(EAGAIN);
    memcpy(block, front.data, count);
    buffer_consume(bytes, count);
    if (buffer_length(bytes) == 0 && !bytes->failed)
        buffer_free(bytes);
    return (ssize_t)count;
}

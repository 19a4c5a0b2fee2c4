/*
 * A TCP socket on the event loop. It is watched for edges all its life, and remembers whether
 * it is worth reading or writing; its owner is woken on each edge, and works until it is blocked.
 *
 * Back-pressure comes from one rule: nothing is read for a stream that still has output waiting.
 * Buffers exist only while they hold something, so an idle stream costs its struct alone.
 */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>
#include <sys/epoll.h>

#include "base/buffer.h"
#include "base/tcp.h"

enum {
    POLLER_BATCH = 64,
    PIPES_MAX = 8,
    STREAM_TURN = 16, /* reads, before a busy connection yields */
};

/*
 * Watches connections' sockets, from within libevent's loop. libevent reports an error as it does
 * data, so its users must read each socket until that fails; and it takes a call to forget a socket
 * that is about to be closed, and 160 bytes to remember it. This does without all three.
 */
struct poller {
    struct event_base *base;
    struct event event;
    struct epoll_event batch[POLLER_BATCH];
    int next, count; /* of the batch in hand */
};

/* Sets errno on failure. */
bool poller_open(struct poller *poller, struct event_base *base);

struct pipe {
    int ends[2];
    size_t length; /* of what is in it */
    bool is_open;
    bool is_lent;
    bool was_used; /* since the last trim */
};

/*
 * Pipes for splice(2). A user has only so many pipe pages, and shares them with the workload, so
 * the pool is small, a pipe is held only while it has data in it, and a caller that gets none
 * copies. Zeroed is empty.
 */
struct pipes {
    struct pipe items[PIPES_MAX];
    bool is_refused; /* the kernel gave no large pipe; do not ask again until the next trim */
};

/* Closes the pipes that nobody has borrowed since the last call. */
void pipes_trim(struct pipes *pipes);

/* A limit on what may be written, which streams can share. */
struct meter {
    uint64_t *spent; /* NULL for no limit */
    uint64_t limit;
    struct meter *next; /* another that binds too, or NULL */
};

/* The bit-fields help to keep an idle connection within 1 KiB. */
struct stream {
    int fd;         /* -1 if a layer is all that it has */
    int error : 16; /* the first errno, or 0 */
    bool is_readable : 1;
    bool is_writable : 1;
    bool has_news : 1;     /* an end, an error or urgent data awaits a read */
    bool has_ended : 1;    /* the peer's FIN was read */
    bool is_shut : 1;      /* ours was sent */
    bool is_broken : 1;    /* a write failed; further output is thrown away */
    bool is_bulk : 1;      /* its last read was large, so the next is worth splicing */
    bool is_overdrawn : 1; /* the meter held a write back */
    bool is_aborted : 1;   /* for one with no socket, whose owner must pass that on */
    struct poller *poller;
    void (*wake)(void *owner);
    void *owner;
    struct buffer in;    /* read, but not yet dealt with */
    struct buffer out;   /* waiting to be written */
    struct pipe *pipe;   /* the same, for spliced data */
    struct layer *layer; /* the top one, or NULL */
    struct meter meter;
    uint64_t sent;
    uint64_t received;
};

enum io {
    IO_MOVED,
    IO_BLOCKED,
    IO_ENDED,
    IO_FAILED,
};

/* Takes `fd`, which is non-blocking, even if it fails. */
bool stream_open(struct stream *stream, struct poller *poller, int fd, void (*wake)(void *),
                 void *owner);
void stream_close(struct stream *stream);

/* A libevent callback that wakes the owner of the stream `context`. */
void stream_on_event(evutil_socket_t fd, short events, void *context);

/* Makes the close a reset, so that the peer does not take a cut stream for a whole one. */
void stream_abort(struct stream *stream);

/* Reads once, into `in`. */
enum io stream_fill(struct stream *stream);
void stream_consume(struct stream *stream, size_t count);

/* Writes what is waiting; true once nothing is. */
bool stream_flush(struct stream *stream);

/* Flushes, and then sends our FIN; true once it has. */
bool stream_shut(struct stream *stream);

/* Passes up to `*limit` bytes along at once, and lowers `*limit`. The result is about `from`. */
enum io stream_pass(struct stream *from, struct stream *to, struct pipes *pipes, uint64_t *limit);

/* Passes up to `turns` lots. IO_MOVED means that there may be more. */
enum io stream_pump(struct stream *from, struct stream *to, struct pipes *pipes, int turns);

/*
 * After a pump each way, sends a FIN after the last byte of any that ended. True once both have;
 * the last FIN is then left for the close to send.
 */
bool stream_pass_ends(struct stream *a, enum io from_a, struct stream *b, enum io from_b);

/* Whether the peer has reset or timed out. For a stream that is not being read. */
bool stream_has_failed(struct stream *stream);

/* How much of what the peer was sent it has yet to acknowledge. */
size_t stream_backlog(const struct stream *stream);

/* Whether the peer has neither sent anything more nor left. It may read. */
bool stream_is_quiet(struct stream *stream);

/* Whether the peer has sent something that is not yet dealt with. */
bool stream_has_input(const struct stream *stream);

/*
 * A layer stands between a stream and its socket, and changes the bytes on their way: TLS, or
 * HTTP/2. Layers stack. Whoever uses the stream sees only what the top one gives and takes.
 */
struct layer {
    const struct layer_type *type;
    struct stream *stream;
    struct layer *lower; /* NULL for the socket */
};

struct layer_type {
    /* As recv and send on a non-blocking socket. After EAGAIN, the stream must get woken. */
    ssize_t (*read)(struct layer *layer, uint8_t *block, size_t size);
    ssize_t (*write)(struct layer *layer, struct cursor bytes);

    /* These return 0, EAGAIN if they must be called again, or the errno of a failure. */
    int (*flush)(struct layer *layer);
    int (*shut)(struct layer *layer);

    size_t (*backlog)(const struct layer *layer); /* its own, not that of those below */
    void (*free)(struct layer *layer);
};

/* The stream owns the layer from here on. */
void layer_push(struct stream *stream, struct layer *layer, const struct layer_type *type);

/* Each acts on `layer`, or on the stream's socket if that is NULL. */
ssize_t layer_read(struct stream *stream, struct layer *layer, uint8_t *block, size_t size);
ssize_t layer_write(struct stream *stream, struct layer *layer, struct cursor bytes);
int layer_shut(struct stream *stream, struct layer *layer);

/* Writes `bytes` to what is below `layer`, and flushes that. Returns as a flush does. */
int layer_drain(struct layer *layer, struct buffer *bytes);

/* Answers a read from the front of `bytes`, which is freed once it is empty. */
ssize_t layer_give(struct buffer *bytes, uint8_t *block, size_t size);

/* Returns -1, with errno set. */
ssize_t layer_fail(int error);

/*
 * A TCP socket on the event loop. It is watched for edges all its life, and remembers whether
 * it is worth reading or writing; its owner is woken on each edge, and works until it is blocked.
 *
 * Back-pressure comes from one rule: nothing is read for a stream that still has output waiting.
 * Buffers exist only while they hold something, so an idle stream costs its struct alone.
 */
#pragma once

#include "base/tcp.h"
#include "proxy/io/layer.h"
#include "proxy/io/pipes.h"
#include "proxy/io/poller.h"

/* A limit on what may be written, which streams can share. */
struct meter {
    uint64_t *spent; /* NULL for no limit */
    uint64_t most;
    bool is_overdrawn; /* a write was held back */
};

struct stream {
    int fd;    /* -1 if a layer is all that it has */
    int error; /* the first errno, or 0 */
    struct watch watch;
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
    bool is_readable;
    bool is_writable;
    bool has_news;  /* something other than data awaits a read: an end, an error, or urgent data */
    bool has_ended; /* the peer's FIN was read */
    bool is_shut;   /* ours was sent */
    bool is_broken; /* a write failed; further output is thrown away */
    bool is_bulk;   /* its last read was large, so the next is worth splicing */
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

/* Makes the close a reset, so that the peer does not take a cut stream for a whole one. */
void stream_abort(struct stream *stream);

/* Reads once, into `in`. */
enum io stream_fill(struct stream *stream);
void stream_consume(struct stream *stream, size_t count);

/* Writes what is waiting; true once nothing is. */
bool stream_flush(struct stream *stream);

/* Flushes, and then sends our FIN; true once it has. */
bool stream_shut(struct stream *stream);

/* Passes one lot of at most `*limit` bytes along, and lowers `*limit`. The result is about `from`.
 */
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

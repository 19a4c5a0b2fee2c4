/*
 * A layer stands between a stream and its socket, and changes the bytes on their way: TLS, or
 * HTTP/2. Layers stack. Whoever uses the stream sees only what the top one gives and takes.
 */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"

struct stream;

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
int layer_flush(struct layer *layer);
int layer_shut(struct stream *stream, struct layer *layer);

/* Writes `bytes` to what is below `layer`, and flushes that. Returns as a flush does. */
int layer_drain(struct layer *layer, struct buffer *bytes);

/* Answers a read from the front of `bytes`, which is freed once it is empty. */
ssize_t layer_give(struct buffer *bytes, uint8_t *block, size_t size);

/* Returns -1, with errno set. */
ssize_t layer_fail(int error);

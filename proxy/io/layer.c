#include "proxy/io/layer.h"

#include <errno.h>
#include <sys/socket.h>

#include "proxy/io/stream.h"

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

int layer_flush(struct layer *layer)
{
    return layer ? layer->type->flush(layer) : 0;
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
    return layer_flush(layer->lower);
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

/*
 * A stream's owner only ever submits frames, and the parent sends them. So nghttp2 calls back only
 * while the parent runs, which is then free to end a stream's connection on the spot.
 */
#include "proxy/h2/stream.h"

#include <errno.h>
#include <stdio.h>

enum {
    /* A window's worth of one-byte frames, each made into a chunk, between head and trailers. */
    REQUEST_MAX = 2 * HTTP_HEAD_MAX + 8 * H2_STREAM_WINDOW,
    SPARE_MS = 2000,
};

struct h2_stream {
    struct layer layer;
    struct h2_streams *streams;
    struct downstream *connection;
    LIST_ENTRY(h2_stream) link;
    struct event wake; /* wakes its owner, later in this turn of the loop */
    int32_t id;        /* 0 while it is idle */
    struct buffer request;
    size_t unacknowledged; /* of the stream's window */
    struct h2_sender response;
    enum h2_stream_body body;
    bool is_head;
    bool is_repeatable;
    bool has_whole_request;
    bool has_answered;
};

static struct h2_stream *stream_of(const struct layer *layer)
{
    return CONTAINER_OF(layer, struct h2_stream, layer);
}

static void wake_parent(const struct h2_stream *stream)
{
    if (!evtimer_pending(stream->streams->has_frames, NULL))
        evtimer_add(stream->streams->has_frames, &(struct timeval){0});
}

static void reset(const struct h2_stream *stream, uint32_t code)
{
    if (nghttp2_submit_rst_stream(stream->streams->h2, 0, stream->id, code) != 0)
        stream->streams->has_failed = true;
    wake_parent(stream);
}

static ssize_t on_read(struct layer *layer, uint8_t *block, size_t size)
{
    struct h2_stream *stream = stream_of(layer);

    if (stream->request.failed)
        return layer_fail(ENOMEM);
    if (buffer_length(&stream->request) <= size && stream->unacknowledged > 0 && stream->id) {
        nghttp2_session_consume_stream(stream->streams->h2, stream->id, stream->unacknowledged);
        stream->unacknowledged = 0;
        wake_parent(stream);
    }
    return layer_give(&stream->request, block, size);
}

/* The head's framing fields are dropped, so what they leave unclear the client could not judge. */
static bool submit_head(struct h2_stream *stream, struct cursor head)
{
    nghttp2_data_provider provider = h2_sender_provider(&stream->response);
    nghttp2_session *h2 = stream->streams->h2;
    struct http_response response;
    struct h2_fields fields;
    char status[8];

    if (!http_parse_response(head, stream->is_head, &response) || response.is_unclear)
        return false;
    snprintf(status, sizeof(status), "%u", response.status);
    fields.count = 0;
    h2_add_field(&fields, ":status", cursor_from_string(status));
    if (!h2_add_lines(
            &fields, response.fields,
            response.status >= 200 && response.status != 204 &&
                (response.body.state == BODY_COUNTED || response.body.state == BODY_DONE)))
        return false;
    if (response.status < 200)
        return nghttp2_submit_headers(h2, 0, stream->id, NULL, fields.items, fields.count, NULL) ==
               0;
    /* gRPC takes a status from the head only if that ends the stream. */
    if (http_body_is_chunked(&response.body) && h2_sender_skip_no_chunks(&stream->response))
        response.body = http_body_counted(0);
    stream->response.has_head = true;
    stream->response.body = response.body;
    return nghttp2_submit_response(h2, stream->id, fields.items, fields.count,
                                   response.body.state == BODY_DONE ? NULL : &provider) == 0;
}

static ssize_t on_write(struct layer *layer, struct cursor bytes)
{
    struct h2_stream *stream = stream_of(layer);
    ssize_t count = stream->id ? h2_sender_write(&stream->response, bytes) : layer_fail(EPIPE);
    enum parse found;
    struct cursor head;

    if (count < 0)
        return count;
    if (stream->response.has_head)
        nghttp2_session_resume_data(stream->streams->h2, stream->id);
    while (!stream->response.has_head &&
           (found = h2_sender_find_head(&stream->response, &head)) != PARSE_MORE) {
        if (found == PARSE_INVALID || !submit_head(stream, head))
            return layer_fail(EPROTO);
        h2_sender_drop_head(&stream->response);
    }
    wake_parent(stream);
    return count;
}

static int on_flush(UNUSED struct layer *layer)
{
    return 0;
}

/*
 * With no response at all, the origin has refused the request, or a kept-alive one has hung up and
 * may have acted on it. Then only a GET or HEAD is safe for the client to send again.
 */
static int on_shut(struct layer *layer)
{
    struct h2_stream *stream = stream_of(layer);
    bool may_retry =
        stream->is_repeatable || stream->streams->callbacks->was_refused(layer->stream->owner);

    stream->response.has_ended = true;
    if (!stream->id)
        return EPIPE;
    if (!stream->response.has_head)
        reset(stream, may_retry ? NGHTTP2_REFUSED_STREAM : NGHTTP2_INTERNAL_ERROR);
    nghttp2_session_resume_data(stream->streams->h2, stream->id);
    wake_parent(stream);
    return 0;
}

static size_t on_backlog(const struct layer *layer)
{
    const struct h2_stream *stream = stream_of(layer);

    return buffer_length(&stream->response.text) + (stream->id && !stream->has_answered);
}

/*
 * A reset goes ahead of any data, so nghttp2 will not ask the freed sender for more. After a whole
 * response it says "stop sending" (RFC 9113 §8.1), and comes only once the connection has lingered:
 * sooner, curl would report it in place of the response.
 */
static void on_free(struct layer *layer)
{
    struct h2_stream *stream = stream_of(layer);

    if (stream->id) {
        nghttp2_session_set_stream_user_data(stream->streams->h2, stream->id, NULL);
        nghttp2_session_consume_stream(stream->streams->h2, stream->id, stream->unacknowledged);
        reset(stream, stream->has_answered ? NGHTTP2_NO_ERROR : NGHTTP2_INTERNAL_ERROR);
    }
    LIST_REMOVE(stream, link);
    stream->streams->count--;
    event_del(&stream->wake);
    buffer_free(&stream->request);
    h2_sender_free(&stream->response);
    free(stream);
}

static struct h2_stream *add_stream(struct h2_streams *streams)
{
    static const struct layer_type type = {on_read, on_write,   on_flush,
                                           on_shut, on_backlog, on_free};
    AUTO_FREE struct h2_stream *stream = calloc(1, sizeof(*stream));
    struct downstream *connection = stream && streams->count < 2 * (size_t)H2_STREAMS_MAX
                                        ? streams->callbacks->spawn(streams->parent->stream.owner)
                                        : NULL;

    if (!connection)
        return NULL;
    stream->streams = streams;
    stream->connection = connection;
    event_assign(&stream->wake, connection->stream.poller->base, -1, 0, stream_on_event,
                 &connection->stream);
    stream->request = buffer_make(REQUEST_MAX);
    stream->response = h2_sender_make();
    layer_push(&connection->stream, &stream->layer, &type);
    LIST_INSERT_HEAD(&streams->idle, stream, link);
    streams->count++;
    return STEAL(stream);
}

/* Nothing of an earlier request may be left for the next to be read as part of. */
static bool is_ready(const struct h2_stream *stream)
{
    return stream->streams->callbacks->awaits_request(stream->connection->stream.owner) &&
           buffer_length(&stream->request) == 0 && buffer_length(&stream->layer.stream->in) == 0;
}

struct h2_stream *h2_stream_begin(struct h2_streams *streams, int32_t id, struct cursor head,
                                  enum h2_stream_body body)
{
    struct h2_stream *stream = LIST_FIRST(&streams->idle);

    while (stream && !is_ready(stream))
        stream = LIST_NEXT(stream, link);
    stream = stream ?: add_stream(streams);
    if (!stream)
        return NULL;
    LIST_REMOVE(stream, link);
    LIST_INSERT_HEAD(&streams->busy, stream, link);
    downstream_clear_timer(stream->connection);
    buffer_append_cursor(&stream->request, head);
    stream->id = id;
    stream->unacknowledged = 0;
    stream->body = body;
    stream->connection->expects_trailers = body == H2_STREAM_COUNTED;
    stream->is_head = cursor_skip_prefix_caseless(&head, "HEAD ");
    stream->is_repeatable = stream->is_head || cursor_skip_prefix(&head, "GET ");
    stream->has_whole_request = stream->has_answered = stream->response.has_head = false;
    nghttp2_session_set_stream_user_data(streams->h2, id, stream);
    event_active(&stream->wake, 0, 0);
    return stream;
}

void h2_stream_add_data(struct h2_stream *stream, struct cursor data)
{
    if (stream->body == H2_STREAM_CHUNKED)
        http_append_chunk(&stream->request, data);
    else
        buffer_append_cursor(&stream->request, data);
    stream->unacknowledged += data.length;
    event_active(&stream->wake, 0, 0);
}

void h2_stream_end_request(struct h2_stream *stream, struct cursor trailers)
{
    if (stream->body == H2_STREAM_CHUNKED)
        buffer_append_string(&stream->request, "0\r\n");
    if (stream->body != H2_STREAM_NO_BODY) {
        buffer_append_cursor(&stream->request, trailers);
        buffer_append_string(&stream->request, "\r\n");
    }
    stream->has_whole_request = true;
    event_active(&stream->wake, 0, 0);
}

void h2_stream_note_sent(struct h2_stream *stream, const nghttp2_frame *frame)
{
    if (h2_sender_take_room(&stream->response))
        event_active(&stream->wake, 0, 0);
    stream->has_answered |= h2_ends_stream(frame);
}

bool h2_stream_has_response(const struct h2_stream *stream)
{
    return stream->response.has_head;
}

static void end_connection(struct h2_stream *stream, const char *error)
{
    stream->streams->callbacks->end(stream->connection->stream.owner, error);
}

void h2_stream_finish(struct h2_stream *stream)
{
    struct h2_stream *spare = LIST_FIRST(&stream->streams->idle);

    /* One origin is kept for as long as it stays. More would only use up the limit. */
    if (spare)
        downstream_set_timer(spare->connection, SPARE_MS);
    stream->id = 0;
    LIST_REMOVE(stream, link);
    LIST_INSERT_HEAD(&stream->streams->idle, stream, link);
    if (!stream->has_answered)
        end_connection(stream, "its HTTP/2 stream was reset");
    else if (!stream->has_whole_request || stream->response.has_ended)
        end_connection(stream, NULL);
}

void h2_streams_free(struct h2_streams *streams)
{
    struct h2_stream *stream, *next;

    for (stream = LIST_FIRST(&streams->busy); stream; stream = next) {
        next = LIST_NEXT(stream, link);
        end_connection(stream, "the client left before the response ended");
    }
    for (stream = LIST_FIRST(&streams->idle); stream; stream = next) {
        next = LIST_NEXT(stream, link);
        end_connection(stream, NULL);
    }
}

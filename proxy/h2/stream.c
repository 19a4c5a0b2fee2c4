/*
 * An h2_stream's session only ever submits frames, and the parent sends them. So nghttp2 calls back
 * only while the parent runs, and is then free to end an h2_stream's session on the spot.
 */
#include "proxy/h2/stream.h"

#include <errno.h>
#include <stdio.h>

#include "proxy/admission.h"
#include "proxy/exchange.h"

enum {
    /* A window's worth of one-byte frames, each made into a chunk, between head and trailers. */
    REQUEST_MAX = 2 * HTTP_HEAD_MAX + 8 * H2_STREAM_WINDOW,
    SPARE_MS = 2000,
};

struct h2_stream {
    struct layer layer;
    struct h2_streams *h2_streams;
    LIST_ENTRY(h2_stream) link;
    struct event wake; /* runs its session, later in this turn of the loop */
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

static struct h2_stream *h2_stream_of(const struct layer *layer)
{
    return CONTAINER_OF(layer, struct h2_stream, layer);
}

static struct session *session_of(const struct h2_stream *h2_stream)
{
    return h2_stream->layer.stream->owner;
}

static void wake_parent(const struct h2_stream *h2_stream)
{
    if (!evtimer_pending(h2_stream->h2_streams->has_frames, NULL))
        evtimer_add(h2_stream->h2_streams->has_frames, &(struct timeval){0});
}

static void reset(const struct h2_stream *h2_stream, uint32_t code)
{
    if (nghttp2_submit_rst_stream(h2_stream->h2_streams->h2, 0, h2_stream->id, code) != 0)
        h2_stream->h2_streams->has_failed = true;
    wake_parent(h2_stream);
}

static ssize_t h2_stream_read(struct layer *layer, uint8_t *block, size_t size)
{
    struct h2_stream *h2_stream = h2_stream_of(layer);

    if (h2_stream->request.failed)
        return layer_fail(ENOMEM);
    if (buffer_length(&h2_stream->request) <= size && h2_stream->unacknowledged > 0 &&
        h2_stream->id) {
        nghttp2_session_consume_stream(h2_stream->h2_streams->h2, h2_stream->id,
                                       h2_stream->unacknowledged);
        h2_stream->unacknowledged = 0;
        wake_parent(h2_stream);
    }
    return layer_give(&h2_stream->request, block, size);
}

/* The head's framing fields are dropped, so what they leave unclear the client could not judge. */
static bool submit_head(struct h2_stream *h2_stream, struct cursor head)
{
    nghttp2_data_provider provider = h2_sender_provider(&h2_stream->response);
    nghttp2_session *h2 = h2_stream->h2_streams->h2;
    struct http_response response;
    struct h2_fields fields;
    char status[8];

    if (!http_parse_response(head, h2_stream->is_head, &response) || response.is_unclear)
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
        return nghttp2_submit_headers(h2, 0, h2_stream->id, NULL, fields.items, fields.count,
                                      NULL) == 0;
    /* gRPC takes a status from the head only if that ends the stream. */
    if (http_body_is_chunked(&response.body) && h2_sender_skip_no_chunks(&h2_stream->response))
        response.body = http_body_counted(0);
    h2_stream->response.has_head = true;
    h2_stream->response.body = response.body;
    return nghttp2_submit_response(h2, h2_stream->id, fields.items, fields.count,
                                   response.body.state == BODY_DONE ? NULL : &provider) == 0;
}

static ssize_t h2_stream_write(struct layer *layer, struct cursor bytes)
{
    struct h2_stream *h2_stream = h2_stream_of(layer);
    ssize_t count =
        h2_stream->id ? h2_sender_write(&h2_stream->response, bytes) : layer_fail(EPIPE);
    enum parse found;
    struct cursor head;

    if (count < 0)
        return count;
    if (h2_stream->response.has_head)
        nghttp2_session_resume_data(h2_stream->h2_streams->h2, h2_stream->id);
    while (!h2_stream->response.has_head &&
           (found = h2_sender_find_head(&h2_stream->response, &head)) != PARSE_MORE) {
        if (found == PARSE_INVALID || !submit_head(h2_stream, head))
            return layer_fail(EPROTO);
        h2_sender_drop_head(&h2_stream->response);
    }
    wake_parent(h2_stream);
    return count;
}

static int h2_stream_flush(UNUSED struct layer *layer)
{
    return 0;
}

/*
 * With no response at all, the origin has refused the request, or a kept-alive one has hung up and
 * may have acted on it. Then only a GET or HEAD is safe for the client to send again.
 */
static int h2_stream_shut(struct layer *layer)
{
    struct h2_stream *h2_stream = h2_stream_of(layer);
    const struct exchange *exchange = session_of(h2_stream)->exchange;
    bool may_retry = h2_stream->is_repeatable || (exchange && exchange->was_refused);

    h2_stream->response.has_ended = true;
    if (!h2_stream->id)
        return EPIPE;
    if (!h2_stream->response.has_head)
        reset(h2_stream, may_retry ? NGHTTP2_REFUSED_STREAM : NGHTTP2_INTERNAL_ERROR);
    nghttp2_session_resume_data(h2_stream->h2_streams->h2, h2_stream->id);

    wake_parent(h2_stream);
    return 0;
}

static size_t h2_stream_backlog(const struct layer *layer)
{
    const struct h2_stream *h2_stream = h2_stream_of(layer);

    return buffer_length(&h2_stream->response.text) + (h2_stream->id && !h2_stream->has_answered);
}

/*
 * A reset goes ahead of any data, so nghttp2 will not ask the freed sender for more. After a whole
 * response it says "stop sending" (RFC 9113 §8.1), and comes only once the session has lingered:
 * sooner, curl would report it in place of the response.
 */
static void h2_stream_free(struct layer *layer)
{
    struct h2_stream *h2_stream = h2_stream_of(layer);

    if (h2_stream->id) {
        nghttp2_session_set_stream_user_data(h2_stream->h2_streams->h2, h2_stream->id, NULL);
        nghttp2_session_consume_stream(h2_stream->h2_streams->h2, h2_stream->id,
                                       h2_stream->unacknowledged);
        reset(h2_stream, h2_stream->has_answered ? NGHTTP2_NO_ERROR : NGHTTP2_INTERNAL_ERROR);
    }
    LIST_REMOVE(h2_stream, link);
    h2_stream->h2_streams->count--;
    event_del(&h2_stream->wake);
    buffer_free(&h2_stream->request);
    h2_sender_free(&h2_stream->response);
    free(h2_stream);
}

static struct h2_stream *h2_stream_new(struct h2_streams *h2_streams)
{
    static const struct layer_type type = {h2_stream_read, h2_stream_write,   h2_stream_flush,
                                           h2_stream_shut, h2_stream_backlog, h2_stream_free};
    AUTO_FREE struct h2_stream *h2_stream = calloc(1, sizeof(*h2_stream));
    struct session *session = h2_stream && h2_streams->count < 2 * (size_t)H2_STREAMS_MAX
                                  ? session_spawn(h2_streams->parent)
                                  : NULL;

    if (!session)
        return NULL;
    h2_stream->h2_streams = h2_streams;
    event_assign(&h2_stream->wake, session->proxy->base, -1, 0, session_on_event, session);
    h2_stream->request = buffer_make(REQUEST_MAX);
    h2_stream->response = h2_sender_make();
    layer_push(&session->client, &h2_stream->layer, &type);
    LIST_INSERT_HEAD(&h2_streams->idle, h2_stream, link);
    h2_streams->count++;
    return STEAL(h2_stream);
}

/* Nothing of an earlier request may be left for the next to be read as part of. */
static bool is_ready(const struct h2_stream *h2_stream)
{
    return session_of(h2_stream)->state == SESSION_REQUEST &&
           buffer_length(&h2_stream->request) == 0 &&
           buffer_length(&h2_stream->layer.stream->in) == 0;
}

struct h2_stream *h2_stream_begin(struct h2_streams *h2_streams, int32_t id, struct cursor head,
                                  enum h2_stream_body body)
{
    struct h2_stream *h2_stream = LIST_FIRST(&h2_streams->idle);

    while (h2_stream && !is_ready(h2_stream))
        h2_stream = LIST_NEXT(h2_stream, link);
    h2_stream = h2_stream ?: h2_stream_new(h2_streams);
    if (!h2_stream)
        return NULL;
    LIST_REMOVE(h2_stream, link);
    LIST_INSERT_HEAD(&h2_streams->busy, h2_stream, link);
    session_clear_timer(session_of(h2_stream));
    buffer_append_cursor(&h2_stream->request, head);
    h2_stream->id = id;
    h2_stream->unacknowledged = 0;
    h2_stream->body = body;
    session_of(h2_stream)->expects_trailers = body == H2_STREAM_COUNTED;
    h2_stream->is_head = cursor_skip_prefix_caseless(&head, "HEAD ");
    h2_stream->is_repeatable = h2_stream->is_head || cursor_skip_prefix(&head, "GET ");
    h2_stream->has_whole_request = h2_stream->has_answered = h2_stream->response.has_head = false;
    nghttp2_session_set_stream_user_data(h2_streams->h2, id, h2_stream);
    event_active(&h2_stream->wake, 0, 0);
    return h2_stream;
}

void h2_stream_add_data(struct h2_stream *h2_stream, struct cursor data)
{
    if (h2_stream->body == H2_STREAM_CHUNKED)
        http_append_chunk(&h2_stream->request, data);
    else
        buffer_append_cursor(&h2_stream->request, data);
    h2_stream->unacknowledged += data.length;
    event_active(&h2_stream->wake, 0, 0);
}

void h2_stream_end_request(struct h2_stream *h2_stream, struct cursor trailers)
{
    if (h2_stream->body == H2_STREAM_CHUNKED)
        buffer_append_string(&h2_stream->request, "0\r\n");
    if (h2_stream->body != H2_STREAM_NO_BODY) {
        buffer_append_cursor(&h2_stream->request, trailers);
        buffer_append_string(&h2_stream->request, "\r\n");
    }
    h2_stream->has_whole_request = true;
    event_active(&h2_stream->wake, 0, 0);
}

void h2_stream_note_sent(struct h2_stream *h2_stream, const nghttp2_frame *frame)
{
    if (h2_sender_take_room(&h2_stream->response))
        event_active(&h2_stream->wake, 0, 0);
    h2_stream->has_answered |= h2_ends_stream(frame);
}

bool h2_stream_has_response(const struct h2_stream *h2_stream)
{
    return h2_stream->response.has_head;
}

static void end_session(struct h2_stream *h2_stream, const char *error)
{
    struct session *session = session_of(h2_stream);

    if (error)
        session_abort(session, error);
    else
        upstream_close(session, NULL);
    session_free(session);
}

void h2_stream_finish(struct h2_stream *h2_stream)
{
    struct h2_stream *spare = LIST_FIRST(&h2_stream->h2_streams->idle);

    /* One origin is kept for as long as it stays. The rest of a burst's would only use up the
     * limit. */
    if (spare && is_ready(spare))
        session_set_timer(session_of(spare), SPARE_MS);
    h2_stream->id = 0;
    LIST_REMOVE(h2_stream, link);
    LIST_INSERT_HEAD(&h2_stream->h2_streams->idle, h2_stream, link);
    if (!h2_stream->has_answered)
        end_session(h2_stream, "its HTTP/2 stream was reset");
    else if (!h2_stream->has_whole_request || h2_stream->response.has_ended)
        end_session(h2_stream, NULL);
}

void h2_streams_free(struct h2_streams *h2_streams)
{
    struct h2_stream *h2_stream, *next;

    for (h2_stream = LIST_FIRST(&h2_streams->busy); h2_stream; h2_stream = next) {
        next = LIST_NEXT(h2_stream, link);
        end_session(h2_stream, "the client left before the response ended");
    }
    for (h2_stream = LIST_FIRST(&h2_streams->idle); h2_stream; h2_stream = next) {
        next = LIST_NEXT(h2_stream, link);
        end_session(h2_stream, NULL);
    }
}

/*
 * It has one stream at a time, so TCP alone holds the origin back: frames are read only once the
 * text that the last ones became has been taken.
 */
#include "proxy/h2/origin.h"

#include <errno.h>

#include "proxy/h2/h2.h"

enum {
    BLOCK_SIZE = 64 * 1024,
    BUFFER_MAX = 1 << 20,
    WINDOW = 16 << 20,
    READS_A_TURN = 16,
};

/* What is known of the response in hand. */
struct answer_state {
    bool is_to_head;
    bool may_have_trailers;
    bool has_head;
    bool is_chunked;
    bool is_complete;
    uint64_t status;
    bool has_length;
    uint64_t length;
};

struct h2_origin {
    struct layer layer;
    nghttp2_session *h2;
    struct event nudge;
    struct buffer frames;
    int32_t id; /* of the stream, or 0 between requests */
    struct h2_sender request;
    struct answer_state answer;
    struct buffer fields; /* of the block that is arriving */
    struct buffer response;
    bool expects_trailers;
    bool owes_answer; /* it was sent a request, and has neither answered nor refused it */
    bool is_last;     /* the origin will take no further request */
    bool has_ended;
    int error;
};

static struct h2_origin *origin_of(const struct layer *layer)
{
    return CONTAINER_OF(layer, struct h2_origin, layer);
}

static void nudge(struct h2_origin *origin)
{
    if (!evtimer_pending(&origin->nudge, NULL))
        evtimer_add(&origin->nudge, &(struct timeval){0});
}

/* nghttp2 has checked the bytes of each name and value, and that lengths agree with the data. */
static int on_field(UNUSED nghttp2_session *h2, UNUSED const nghttp2_frame *frame,
                    const uint8_t *name_bytes, size_t name_length, const uint8_t *value_bytes,
                    size_t value_length, UNUSED uint8_t flags, void *context)
{
    struct h2_origin *origin = context;
    struct answer_state *answer = &origin->answer;
    struct cursor name = cursor_make(name_bytes, name_length);
    struct cursor value = cursor_make(value_bytes, value_length);

    answer->may_have_trailers |= cursor_equals(name, "trailer");
    if (cursor_equals(name, ":status"))
        cursor_to_number(value, 10, 999, &answer->status);
    else if (cursor_equals(name, "content-length"))
        answer->has_length = cursor_to_number(value, 10, INT64_MAX, &answer->length);
    else
        http_append_field(&origin->fields, name, value);
    return origin->fields.failed ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

/* Only chunks can be followed by trailers. */
static void append_framing(struct h2_origin *origin, bool ends_stream)
{
    struct answer_state *answer = &origin->answer;
    bool is_bodiless = answer->is_to_head || answer->status == 204 || answer->status == 304;

    answer->has_head = true;
    answer->is_chunked =
        !is_bodiless && (!answer->has_length || (answer->may_have_trailers && !ends_stream));
    if (answer->is_chunked)
        buffer_append_string(&origin->response, "transfer-encoding: chunked\r\n");
    else if (answer->has_length)
        buffer_printf(&origin->response, "content-length: %ju\r\n", (uintmax_t)answer->length);
    if (origin->is_last)
        buffer_append_string(&origin->response, "connection: close\r\n");
}

static void append_head(struct h2_origin *origin, bool ends_stream)
{
    buffer_printf(&origin->response, "HTTP/1.1 %u %s\r\n", (unsigned)origin->answer.status,
                  origin->answer.status == 200 ? "OK" : "");
    buffer_append_cursor(&origin->response, buffer_view(&origin->fields));
    if (origin->answer.status >= 200)
        append_framing(origin, ends_stream);
    buffer_append_string(&origin->response, "\r\n");
    buffer_free(&origin->fields);
}

static int on_frame(UNUSED nghttp2_session *h2, const nghttp2_frame *frame, void *context)
{
    struct h2_origin *origin = context;

    origin->is_last |= frame->hd.type == NGHTTP2_GOAWAY;
    if (frame->hd.type == NGHTTP2_HEADERS && !origin->answer.has_head)
        append_head(origin, h2_ends_stream(frame));
    if (!h2_ends_stream(frame))
        return 0;
    if (origin->answer.is_chunked) {
        buffer_append_string(&origin->response, "0\r\n");
        buffer_append_cursor(&origin->response, buffer_view(&origin->fields));
        buffer_append_string(&origin->response, "\r\n");
    }
    buffer_free(&origin->fields);
    origin->answer.is_complete = true;
    origin->owes_answer = false;
    return 0;
}

static int on_data(UNUSED nghttp2_session *h2, UNUSED uint8_t flags, UNUSED int32_t id,
                   const uint8_t *data, size_t length, void *context)
{
    struct h2_origin *origin = context;

    if (origin->answer.is_chunked)
        http_append_chunk(&origin->response, cursor_make(data, length));
    else
        buffer_append(&origin->response, data, length);
    return 0;
}

/* nghttp2 gives REFUSED_STREAM also for a stream past the last one that a GOAWAY names. */
static int on_close(UNUSED nghttp2_session *h2, UNUSED int32_t id, uint32_t code, void *context)
{
    struct h2_origin *origin = context;

    if (code == NGHTTP2_REFUSED_STREAM && !origin->answer.has_head) {
        origin->owes_answer = false;
        origin->has_ended = true;
    } else if (!origin->answer.is_complete) {
        origin->error = ECONNRESET;
    }
    origin->has_ended |= origin->is_last || origin->request.body.state != BODY_DONE;
    origin->request.has_head = false;
    origin->id = 0;
    return 0;
}

/* The head is our own rebuilding, so it parses. */
static bool submit(struct h2_origin *origin, struct cursor head)
{
    nghttp2_data_provider provider = h2_sender_provider(&origin->request);
    struct http_request request;
    struct h2_fields fields;

    if (!http_parse_request(head, &request))
        return false;
    fields.count = 0;
    h2_add_field(&fields, ":method", request.method);
    h2_add_field(&fields, ":scheme", cursor_from_string("https"));
    h2_add_field(&fields, ":authority", request.host.text);
    h2_add_field(&fields, ":path", request.path);
    if (!h2_add_lines(&fields, request.fields, true))
        return false;
    origin->answer = (struct answer_state){.is_to_head = cursor_equals(request.method, "HEAD"),
                                           .may_have_trailers = request.takes_trailers};
    if (origin->expects_trailers)
        http_body_expect_trailers(&request.body);
    origin->expects_trailers = false;
    origin->owes_answer = true;
    origin->request.body = request.body;
    origin->request.has_head = true;
    origin->id = nghttp2_submit_request(origin->h2, NULL, fields.items, fields.count,
                                        request.body.state == BODY_DONE ? NULL : &provider, NULL);
    h2_sender_drop_head(&origin->request);
    return origin->id > 0;
}

static bool advance(struct h2_origin *origin)
{
    struct cursor head;
    enum parse found;

    if (origin->id || origin->has_ended || origin->error)
        return true;
    found = h2_sender_find_head(&origin->request, &head);
    return found == PARSE_MORE || (found == PARSE_DONE && submit(origin, head));
}

static int origin_flush(struct layer *layer)
{
    struct h2_origin *origin = origin_of(layer);
    int error;

    while ((error = layer_drain(layer, &origin->frames)) == 0) {
        if (!advance(origin) || !h2_make_frames(origin->h2, &origin->frames))
            return origin->error = EPROTO;
        if (buffer_length(&origin->frames) == 0)
            break;
    }
    if (h2_sender_take_room(&origin->request))
        nudge(origin);
    return error;
}

/* False once there is nothing to read. */
static bool receive(struct h2_origin *origin)
{
    uint8_t block[BLOCK_SIZE];
    ssize_t count = layer_read(origin->layer.stream, origin->layer.lower, block, sizeof(block));

    if (count < 0 && errno == EAGAIN)
        return false;
    if (count < 0)
        origin->error = errno;
    else if (nghttp2_session_mem_recv(origin->h2, block, (size_t)count) < 0 ||
             origin->response.failed)
        origin->error = EPROTO;
    else
        origin_flush(&origin->layer);
    origin->has_ended |= count == 0 || !nghttp2_session_want_read(origin->h2);
    return true;
}

static ssize_t origin_read(struct layer *layer, uint8_t *block, size_t size)
{
    struct h2_origin *origin = origin_of(layer);

    for (int turn = 0; buffer_length(&origin->response) == 0; turn++) {
        if (origin->error || origin->has_ended)
            return origin->error ? layer_fail(origin->error) : 0;
        if (turn == READS_A_TURN)
            nudge(origin);
        if (turn == READS_A_TURN || !receive(origin))
            break;
    }
    return layer_give(&origin->response, block, size);
}

static ssize_t origin_write(struct layer *layer, struct cursor bytes)
{
    struct h2_origin *origin = origin_of(layer);
    ssize_t count;
    int error;

    if (origin->error || origin->has_ended)
        return layer_fail(EPIPE);
    count = h2_sender_write(&origin->request, bytes);
    if (count < 0)
        return count;
    if (origin->id)
        nghttp2_session_resume_data(origin->h2, origin->id);
    error = origin_flush(layer);
    return error && error != EAGAIN ? layer_fail(error) : count;
}

static size_t origin_backlog(const struct layer *layer)
{
    const struct h2_origin *origin = origin_of(layer);

    return buffer_length(&origin->frames) + (origin->id ? buffer_length(&origin->request.text) : 0);
}

static int origin_shut(struct layer *layer)
{
    return origin_flush(layer)
               ?: (origin_backlog(layer) > 0 ? EAGAIN : layer_shut(layer->stream, layer->lower));
}

static void origin_free(struct layer *layer)
{
    struct h2_origin *origin = origin_of(layer);

    nghttp2_session_del(origin->h2);
    event_del(&origin->nudge);
    h2_sender_free(&origin->request);
    buffer_free(&origin->frames);
    buffer_free(&origin->fields);
    buffer_free(&origin->response);
    free(origin);
}

static bool start(struct h2_origin *origin)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW},
    };
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *options;
    int result;

    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        return false;
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    options = h2_options_new();
    result = options ? nghttp2_session_client_new2(&origin->h2, callbacks, origin, options)
                     : NGHTTP2_ERR_NOMEM;
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    return result == 0 &&
           nghttp2_submit_settings(origin->h2, 0, settings, ARRAY_SIZE(settings)) == 0 &&
           nghttp2_session_set_local_window_size(origin->h2, 0, 0, WINDOW) == 0;
}

bool h2_origin_push(struct stream *stream)
{
    static const struct layer_type type = {origin_read, origin_write,   origin_flush,
                                           origin_shut, origin_backlog, origin_free};
    struct h2_origin *origin = calloc(1, sizeof(*origin));

    if (!origin)
        return false;
    origin->frames = origin->response = buffer_make(BUFFER_MAX);
    origin->fields = buffer_make(HTTP_HEAD_MAX);
    origin->request = h2_sender_make();
    evtimer_assign(&origin->nudge, stream->poller->base, stream_on_event, stream);
    layer_push(stream, &origin->layer, &type);
    return start(origin);
}

void h2_origin_expect_trailers(struct stream *stream)
{
    origin_of(stream->layer)->expects_trailers = true;
}

/* After EPROTO, a response may have been lost here. */
bool h2_origin_has_refused(const struct stream *stream)
{
    const struct h2_origin *origin = origin_of(stream->layer);

    return !origin->owes_answer && origin->error != EPROTO;
}

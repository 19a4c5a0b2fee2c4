#include "proxy/h2/client.h"

#include "base/clock.h"

enum {
    /* Resets cost a client nothing, so it may have only so many more of them than responses. */
    RESETS_MAX = 1000,
    RESETS_SAVED_MAX = 10 * RESETS_MAX,
    RESET_FORGIVEN_MS = 1000,
    /* Frames that wait for a client which sends, and does not read. */
    QUEUED_MAX = 2 * RESETS_MAX,
    FRAME_HEADER_SIZE = 9,
    HISTORY_MAX = 256,
};

/* The pieces of a head. Heads never interleave, so there is one set for the connection. */
enum part {
    PART_METHOD,
    PART_SCHEME,
    PART_AUTHORITY,
    PART_PATH,
    PART_COOKIE,
    PART_FIELDS,
    PART_COUNT,
};

/*
 * What a client has said of its latest streams. nghttp2 forgets a stream once that is closed, and
 * then ignores frames for it which RFC 9113 §5.1 and §5.1.1 make errors. Only the client's own
 * frames count here, so one that crossed a reset of ours on the wire is never held against it.
 */
struct history {
    uint32_t count; /* of the odd stream ids, up to the highest that was used */
    uint8_t states[HISTORY_MAX];
};

enum {
    STREAM_SKIPPED,
    STREAM_OPEN,
    STREAM_ENDED, /* or reset */
};

struct h2_client {
    struct h2_streams streams;
    struct event has_frames;
    struct buffer parts[PART_COUNT];
    bool has_length;
    struct history history;
    size_t unread; /* of the preface or frame that is arriving */
    uint64_t resets_left;
    uint64_t forgiven_at;
    bool is_draining;
    bool is_winding_down;
};

static void record_denial(struct h2_client *client, enum reason reason, const char *why)
{
    client->streams.callbacks->log_denial(client->streams.parent->stream.owner, reason, why);
}

static void go_away(struct h2_client *client, enum reason reason, const char *why)
{
    if (client->is_draining)
        return;
    client->is_draining = true;
    record_denial(client, reason, why);
    nghttp2_session_terminate_session(client->streams.h2, NGHTTP2_ENHANCE_YOUR_CALM);
}

static bool is_request(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static int on_head_start(UNUSED nghttp2_session *h2, UNUSED const nghttp2_frame *frame,
                         void *context)
{
    struct h2_client *client = context;

    for (size_t i = 0; i < PART_COUNT; i++)
        buffer_truncate(&client->parts[i], 0);
    client->has_length = false;
    return 0;
}

static int on_field(UNUSED nghttp2_session *h2, const nghttp2_frame *frame,
                    const uint8_t *name_bytes, size_t name_length, const uint8_t *value_bytes,
                    size_t value_length, UNUSED uint8_t flags, void *context)
{
    static const char *const names[] = {":method", ":scheme", ":authority", ":path", "cookie"};
    struct h2_client *client = context;
    struct cursor name = cursor_make(name_bytes, name_length);
    struct cursor value = cursor_make(value_bytes, value_length);
    enum part part = is_request(frame) ? PART_METHOD : PART_FIELDS;

    while (part < PART_FIELDS && !cursor_equals(name, names[part]))
        part++;
    /* RFC 9113 §8.2.3. */
    if (part == PART_COOKIE && buffer_length(&client->parts[part]) > 0)
        buffer_append_string(&client->parts[part], "; ");
    if (part == PART_FIELDS)
        http_append_field(&client->parts[part], name, value);
    else
        buffer_append_cursor(&client->parts[part], value);
    /* nghttp2 refuses these already; a line break would let the client write our text for us. */
    client->parts[part].failed |= !cursor_all(value, http_is_value_byte);
    client->has_length |= cursor_equals(name, "content-length");
    return 0;
}

/* With :authority in the target and any Host left as it is, both get checked. */
static bool write_head(struct h2_client *client, bool is_chunked, struct buffer *head)
{
    const struct buffer *parts = client->parts;
    struct cursor path = buffer_view(&parts[PART_PATH]);
    bool has_authority = buffer_length(&parts[PART_AUTHORITY]) > 0;
    bool is_asterisk =
        cursor_equals(path, "*") && cursor_equals(buffer_view(&parts[PART_METHOD]), "OPTIONS");

    for (size_t i = 0; i < PART_COUNT; i++)
        if (parts[i].failed)
            return false;
    buffer_append_cursor(head, buffer_view(&parts[PART_METHOD]));
    buffer_append_u8(head, ' ');
    if (has_authority) {
        buffer_append_cursor(head, buffer_view(&parts[PART_SCHEME]));
        buffer_append_string(head, "://");
        buffer_append_cursor(head, buffer_view(&parts[PART_AUTHORITY]));
    }
    if (!has_authority || !is_asterisk)
        buffer_append_cursor(head, path);
    buffer_append_string(head, " HTTP/1.1\r\n");
    buffer_append_cursor(head, buffer_view(&parts[PART_FIELDS]));
    if (buffer_length(&parts[PART_COOKIE]) > 0)
        http_append_field(head, cursor_from_string("cookie"), buffer_view(&parts[PART_COOKIE]));
    buffer_append_string(head, is_chunked ? "transfer-encoding: chunked\r\n\r\n" : "\r\n");
    return !head->failed && (is_asterisk || cursor_skip_prefix(&path, "/"));
}

static void take_request(struct h2_client *client, const nghttp2_frame *frame)
{
    AUTO_BUFFER struct buffer head = buffer_make(HTTP_HEAD_MAX);
    enum h2_stream_body body = h2_ends_stream(frame) ? H2_STREAM_NO_BODY
                               : client->has_length  ? H2_STREAM_COUNTED
                                                     : H2_STREAM_CHUNKED;
    int32_t id = frame->hd.stream_id;

    if (!write_head(client, body == H2_STREAM_CHUNKED, &head)) {
        nghttp2_submit_rst_stream(client->streams.h2, 0, id, NGHTTP2_PROTOCOL_ERROR);
    } else if (!h2_stream_begin(&client->streams, id, buffer_view(&head), body)) {
        record_denial(client, REASON_LIMIT, "too many connections and HTTP/2 streams are open");
        nghttp2_submit_rst_stream(client->streams.h2, 0, id, NGHTTP2_REFUSED_STREAM);
    }
}

/* Only a head has a time limit. A frame that is refused never ends, so the next one clears it. */
static int on_frame_start(UNUSED nghttp2_session *h2, const nghttp2_frame_hd *header, void *context)
{
    struct h2_client *client = context;

    if (header->type == NGHTTP2_HEADERS && !(header->flags & NGHTTP2_FLAG_END_HEADERS))
        downstream_set_timer(client->streams.parent, HEAD_TIMEOUT_MS);
    else if (header->type != NGHTTP2_CONTINUATION || header->flags & NGHTTP2_FLAG_END_HEADERS)
        downstream_clear_timer(client->streams.parent);
    return 0;
}

static int on_frame(nghttp2_session *h2, const nghttp2_frame *frame, void *context)
{
    struct h2_client *client = context;
    const struct buffer *trailers = &client->parts[PART_FIELDS];
    struct h2_stream *stream;

    if (is_request(frame) && !client->is_draining)
        take_request(client, frame);
    stream = nghttp2_session_get_stream_user_data(h2, frame->hd.stream_id);
    if (!stream || !h2_ends_stream(frame))
        return 0;
    if (frame->hd.type == NGHTTP2_DATA || is_request(frame))
        h2_stream_end_request(stream, cursor_make(NULL, 0));
    else if (trailers->failed)
        nghttp2_submit_rst_stream(h2, 0, frame->hd.stream_id, NGHTTP2_PROTOCOL_ERROR);
    else
        h2_stream_end_request(stream, buffer_view(trailers));
    return 0;
}

/* Only a stream's window holds data back, so one slow origin does not stall the other streams. */
static int on_data(nghttp2_session *h2, UNUSED uint8_t flags, int32_t id, const uint8_t *data,
                   size_t length, UNUSED void *context)
{
    struct h2_stream *stream = nghttp2_session_get_stream_user_data(h2, id);

    if (stream)
        h2_stream_add_data(stream, cursor_make(data, length));
    else
        nghttp2_session_consume_stream(h2, id, length);
    return nghttp2_session_consume_connection(h2, length) == 0 ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

/*
 * Whatever nghttp2 refuses, it answers with one of these. A request that is being answered is
 * past denying: on an error status, curl ends its body short of the Content-Length.
 */
static bool is_refusal(const nghttp2_frame *frame, const struct h2_stream *stream)
{
    if (frame->hd.type == NGHTTP2_GOAWAY)
        return frame->goaway.error_code != NGHTTP2_NO_ERROR;
    return frame->hd.type == NGHTTP2_RST_STREAM &&
           frame->rst_stream.error_code == NGHTTP2_PROTOCOL_ERROR &&
           !(stream && h2_stream_has_response(stream));
}

static int on_sent(nghttp2_session *h2, const nghttp2_frame *frame, void *context)
{
    struct h2_stream *stream = nghttp2_session_get_stream_user_data(h2, frame->hd.stream_id);
    struct h2_client *client = context;

    if (stream)
        h2_stream_note_sent(stream, frame);
    if (is_refusal(frame, stream) && !client->is_draining)
        record_denial(client, REASON_MALFORMED, "its HTTP/2 is malformed or ambiguous");
    return 0;
}

/* False if the client has none left. */
static bool spend_reset(struct h2_client *client)
{
    uint64_t forgiven = (clock_now() - client->forgiven_at) / RESET_FORGIVEN_MS;

    client->forgiven_at += forgiven * RESET_FORGIVEN_MS;
    client->resets_left = MIN(client->resets_left + forgiven, RESETS_SAVED_MAX);
    client->resets_left -= client->resets_left > 0;
    return client->resets_left > 0;
}

/* A client that waited for a response to begin has not flooded, even if it cancels the rest. */
static int on_close(nghttp2_session *h2, int32_t id, uint32_t code, void *context)
{
    struct h2_stream *stream = nghttp2_session_get_stream_user_data(h2, id);
    struct h2_client *client = context;

    if (stream && h2_stream_has_response(stream))
        client->resets_left++;
    else if ((stream || code != NGHTTP2_NO_ERROR) && !spend_reset(client))
        go_away(client, REASON_LIMIT, "it resets too many HTTP/2 streams");
    if (stream)
        h2_stream_finish(stream);
    return 0;
}

static bool make_server(struct h2_client *client)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = h2_options_new();
    bool ok = options && nghttp2_session_callbacks_new(&callbacks) == 0;

    if (ok) {
        nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_frame_start);
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_head_start);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_sent);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
        nghttp2_option_set_no_auto_window_update(options, 1);
        nghttp2_option_set_no_closed_streams(options, 1);
        /* nghttp2's own limit gives no credit for responses, so spend_reset takes its place. */
        nghttp2_option_set_stream_reset_rate_limit(options, UINT32_MAX, UINT32_MAX);
        ok = nghttp2_session_server_new2(&client->streams.h2, callbacks, client, options) == 0;
    }
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    return ok;
}

struct h2_client *h2_client_new(struct downstream *connection, const struct h2_callbacks *callbacks)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, H2_STREAMS_MAX},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, H2_STREAM_WINDOW},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HTTP_HEAD_MAX},
    };
    struct h2_client *client = calloc(1, sizeof(*client));

    if (!client)
        return NULL;
    client->streams = (struct h2_streams){
        .parent = connection, .callbacks = callbacks, .has_frames = &client->has_frames};
    client->unread = NGHTTP2_CLIENT_MAGIC_LEN;
    client->resets_left = RESETS_MAX;
    client->forgiven_at = clock_now();
    evtimer_assign(&client->has_frames, connection->stream.poller->base, stream_on_event,
                   &connection->stream);
    for (size_t i = 0; i < PART_COUNT; i++)
        client->parts[i] = buffer_make(HTTP_HEAD_MAX);
    if (!make_server(client) ||
        nghttp2_submit_settings(client->streams.h2, 0, settings, ARRAY_SIZE(settings)) != 0 ||
        nghttp2_session_set_local_window_size(client->streams.h2, 0, 0, 4 * H2_STREAM_WINDOW) != 0)
        h2_client_free(STEAL(client));
    return client;
}

/* Returns the error code that the frame earns, or NGHTTP2_NO_ERROR if it is nghttp2's to judge. */
static uint32_t history_add(struct history *history, const nghttp2_frame_hd *header)
{
    uint32_t place = (uint32_t)header->stream_id / 2;
    uint8_t *state = &history->states[place % HISTORY_MAX];
    bool is_headers = header->type == NGHTTP2_HEADERS;

    if (header->stream_id % 2 == 0)
        return NGHTTP2_NO_ERROR;
    if (is_headers && place >= history->count) {
        for (uint32_t i = 0; i < MIN(place - history->count, HISTORY_MAX); i++)
            history->states[(history->count + i) % HISTORY_MAX] = STREAM_SKIPPED;
        *state = STREAM_OPEN;
        history->count = place + 1;
    }
    if (place >= history->count || history->count - place > HISTORY_MAX)
        return NGHTTP2_NO_ERROR;
    if (header->type == NGHTTP2_RST_STREAM)
        *state = STREAM_ENDED;
    if (!is_headers && header->type != NGHTTP2_DATA)
        return NGHTTP2_NO_ERROR;
    if (*state != STREAM_OPEN)
        return is_headers && *state == STREAM_SKIPPED ? NGHTTP2_PROTOCOL_ERROR
                                                      : NGHTTP2_STREAM_CLOSED;
    if (header->flags & NGHTTP2_FLAG_END_STREAM)
        *state = STREAM_ENDED;
    return NGHTTP2_NO_ERROR;
}

/* A DATA frame changes no state that streams share, so the connection can go on after one. */
static bool begin_frame(struct h2_client *client, struct cursor input)
{
    nghttp2_session *h2 = client->streams.h2;
    nghttp2_frame_hd header;
    uint32_t length, id, code;

    if (!cursor_take_u24(&input, &length) || !cursor_take_u8(&input, &header.type) ||
        !cursor_take_u8(&input, &header.flags) || !cursor_take_u32(&input, &id))
        return false;
    header.stream_id = (int32_t)(id & INT32_MAX);
    client->unread = FRAME_HEADER_SIZE + length;
    code = history_add(&client->history, &header);
    if (code != NGHTTP2_NO_ERROR && header.type == NGHTTP2_HEADERS)
        nghttp2_session_terminate_session(h2, code);
    else if (code != NGHTTP2_NO_ERROR && !nghttp2_session_find_stream(h2, header.stream_id))
        nghttp2_submit_rst_stream(h2, 0, header.stream_id, code);
    return true;
}

static enum io receive(struct h2_client *client, struct stream *stream)
{
    enum io result = stream_fill(stream);
    struct cursor input = buffer_view(&stream->in);

    if (result != IO_MOVED)
        return result;
    while (!cursor_at_end(&input) && (client->unread > 0 || begin_frame(client, input))) {
        struct cursor piece = cursor_take_up_to(&input, client->unread);

        client->unread -= piece.length;
        if (nghttp2_session_mem_recv(client->streams.h2, piece.data, piece.length) < 0) {
            record_denial(client, REASON_MALFORMED, "its HTTP/2 is malformed or ambiguous");
            return IO_FAILED;
        }
    }
    stream_consume(stream, buffer_length(&stream->in) - input.length);
    if (nghttp2_session_get_outbound_queue_size(client->streams.h2) <= QUEUED_MAX)
        return IO_MOVED;
    go_away(client, REASON_LIMIT, "it asks for HTTP/2 frames faster than it reads them");
    return IO_FAILED;
}

static enum io send_frames(struct h2_client *client, struct stream *stream)
{
    if (!stream_flush(stream))
        return IO_BLOCKED;
    if (stream->is_broken || client->streams.has_failed ||
        !h2_make_frames(client->streams.h2, &stream->out))
        return IO_FAILED;
    return buffer_length(&stream->out) > 0 && stream_flush(stream) ? IO_MOVED : IO_BLOCKED;
}

bool h2_client_step(struct h2_client *client)
{
    struct downstream *connection = client->streams.parent;
    nghttp2_session *h2 = client->streams.h2;
    enum io in = IO_MOVED, out = IO_MOVED;

    if (connection->has_expired)
        go_away(client, REASON_MALFORMED, "its HTTP/2 request was never finished");
    for (int turn = 0; turn < STREAM_TURN && (in == IO_MOVED || out == IO_MOVED); turn++) {
        in = receive(client, &connection->stream);
        out = send_frames(client, &connection->stream);
        if (in == IO_ENDED || in == IO_FAILED || out == IO_FAILED ||
            (!nghttp2_session_want_read(h2) && !nghttp2_session_want_write(h2)))
            return false;
    }
    /* The connection's own timer may be in use, for a head that is on its way. */
    if (in == IO_MOVED || out == IO_MOVED)
        evtimer_add(&client->has_frames, &(struct timeval){0});
    return true;
}

void h2_client_wind_down(struct h2_client *client)
{
    nghttp2_session *h2 = client->streams.h2;

    if (client->is_winding_down)
        return;
    client->is_winding_down = true;
    nghttp2_submit_goaway(h2, 0, nghttp2_session_get_last_proc_stream_id(h2), NGHTTP2_NO_ERROR,
                          NULL, 0);
    evtimer_add(&client->has_frames, &(struct timeval){0});
}

void h2_client_free(struct h2_client *client)
{
    if (!client)
        return;
    h2_streams_free(&client->streams);
    nghttp2_session_del(client->streams.h2);
    event_del(&client->has_frames);
    for (size_t i = 0; i < PART_COUNT; i++)
        buffer_free(&client->parts[i]);
    free(client);
}

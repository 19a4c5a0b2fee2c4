/* An origin's HTTP/1.1 response, as proxy/h2/h2.c sends it to a client that nghttp2 plays. */
#include "proxy/h2/h2.h"
#include "tests/fuzz/support/fuzz.h"

enum {
    STREAM = 1
};

struct pair {
    nghttp2_session *client, *server;
    struct h2_sender sender;
    struct buffer content; /* as the client got it */
    bool has_ended;
};

static int on_data(UNUSED nghttp2_session *h2, UNUSED uint8_t flags, UNUSED int32_t id,
                   const uint8_t *data, size_t length, void *context)
{
    buffer_append(&((struct pair *)context)->content, data, length);
    return 0;
}

static int on_frame(UNUSED nghttp2_session *h2, const nghttp2_frame *frame, void *context)
{
    ((struct pair *)context)->has_ended |= h2_ends_stream(frame);
    return 0;
}

static int on_field(UNUSED nghttp2_session *h2, UNUSED const nghttp2_frame *frame,
                    const uint8_t *name, size_t name_length, const uint8_t *value,
                    size_t value_length, UNUSED uint8_t flags, UNUSED void *context)
{
    assert(nghttp2_check_header_name(name, name_length));
    assert(nghttp2_check_header_value(value, value_length));
    assert(!cursor_equals(cursor_make(name, name_length), "transfer-encoding"));
    assert(!cursor_equals(cursor_make(name, name_length), "connection"));
    return 0;
}

static bool carry(nghttp2_session *from, nghttp2_session *to)
{
    SCRATCH(frames);

    assert(h2_make_frames(from, &frames));
    if (buffer_length(&frames) == 0)
        return false;
    assert(nghttp2_session_mem_recv(to, buffer_view(&frames).data, buffer_length(&frames)) >= 0);
    return true;
}

static void settle(struct pair *pair)
{
    nghttp2_session_resume_data(pair->server, STREAM);
    while (carry(pair->server, pair->client) || carry(pair->client, pair->server))
        continue;
}

/* The client judges frames and not messages, so that it shows whatever was sent. */
static void open_pair(struct pair *pair)
{
    nghttp2_settings_entry window = {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, 16 * piece_size()};
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *lenient;
    struct h2_fields fields;

    assert(nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&lenient) == 0);
    nghttp2_option_set_no_http_messaging(lenient, 1);
    assert(nghttp2_session_server_new2(&pair->server, callbacks, NULL, lenient) == 0);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    assert(nghttp2_session_client_new2(&pair->client, callbacks, pair, lenient) == 0);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(lenient);
    assert(nghttp2_submit_settings(pair->client, 0, &window, 1) == 0);
    assert(nghttp2_submit_settings(pair->server, 0, NULL, 0) == 0);
    fields.count = 0;
    h2_add_field(&fields, ":path", cursor_from_string("/"));
    assert(nghttp2_submit_request(pair->client, NULL, fields.items, 1, NULL, NULL) == STREAM);
    settle(pair);
}

static enum parse submit_head(struct pair *pair)
{
    nghttp2_data_provider provider = h2_sender_provider(&pair->sender);
    struct http_response response;
    struct h2_fields fields;
    struct cursor head;
    enum parse found = h2_sender_find_head(&pair->sender, &head);

    if (found != PARSE_DONE)
        return found;
    fields.count = 0;
    h2_add_field(&fields, ":status", cursor_from_string("200"));
    if (!http_parse_response(head, false, &response) ||
        !h2_add_lines(&fields, response.fields, false))
        return PARSE_INVALID;
    assert(!nghttp2_submit_response(pair->server, STREAM, fields.items, fields.count, &provider));
    if (http_body_is_chunked(&response.body) && h2_sender_skip_no_chunks(&pair->sender))
        response.body = http_body_counted(0);
    pair->sender.body = response.body;
    h2_sender_drop_head(&pair->sender);
    return PARSE_DONE;
}

/* The client gets the body's content, and a clean end if and only if the body had one. */
static void check_delivery(const struct pair *pair, struct cursor input)
{
    struct http_response response;
    size_t length = 0;
    SCRATCH(content);
    bool is_whole;

    assert(http_scan_head(input, &length) == PARSE_DONE);
    assert(http_parse_response(cursor_take_up_to(&input, length), false, &response));
    is_whole = take_body(&response.body, &input, &content) == PARSE_DONE ||
               response.body.state == BODY_UNTIL_CLOSE;
    assert(pair->has_ended == is_whole);
    assert(same(buffer_view(&pair->content), buffer_view(&content)));
}

void fuzz(struct cursor input)
{
    struct pair pair = {.sender = h2_sender_make(), .content = buffer_make(HTTP_HEAD_MAX)};
    enum parse head = PARSE_MORE;
    struct cursor rest = input;

    open_pair(&pair);
    while (head != PARSE_INVALID && !cursor_at_end(&rest)) {
        struct cursor piece = cursor_take_up_to(&rest, piece_size());

        assert(h2_sender_write(&pair.sender, piece) == (ssize_t)piece.length);
        if (head == PARSE_MORE)
            head = submit_head(&pair);
        settle(&pair);
    }
    pair.sender.has_ended = true;
    settle(&pair);
    if (head == PARSE_DONE)
        check_delivery(&pair, input);
    nghttp2_session_del(pair.client);
    nghttp2_session_del(pair.server);
    h2_sender_free(&pair.sender);
    buffer_free(&pair.content);
}

#include "proxy/h2/h2.h"

#include <errno.h>

#include "proxy/io/stream.h"

enum {
    TEXT_MAX = HTTP_HEAD_MAX,
    FRAMES_BATCH = 48 * 1024,
};

static void add(struct h2_fields *fields, struct cursor name, struct cursor value)
{
    fields->items[fields->count++] =
        (nghttp2_nv){(uint8_t *)name.data, (uint8_t *)value.data, name.length, value.length, 0};
}

void h2_add_field(struct h2_fields *fields, const char *name, struct cursor value)
{
    add(fields, cursor_from_string(name), value);
}

/* RFC 9113 §8.2.2; and Host, which becomes :authority. */
static bool is_forbidden(struct cursor name)
{
    static const char *const names[] = {"connection",       "host",    "keep-alive",
                                        "proxy-connection", "upgrade", "transfer-encoding"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (cursor_equals_caseless(name, names[i]))
            return true;
    return false;
}

bool h2_add_lines(struct h2_fields *fields, struct cursor lines, bool keeps_length)
{
    struct cursor line, name, value;

    while (cursor_take_until(&lines, '\n', &line)) {
        cursor_skip_suffix(&line, "\r");
        if (!http_split_field(line, &name, &value) || is_forbidden(name))
            continue;
        if (cursor_equals_caseless(name, "content-length")) {
            if (!keeps_length)
                continue;
            keeps_length = false;
        }
        if (fields->count == ARRAY_SIZE(fields->items))
            return false;
        add(fields, name, value);
    }
    return true;
}

struct h2_sender h2_sender_make(void)
{
    return (struct h2_sender){.text = buffer_make(TEXT_MAX), .trailers = buffer_make(TEXT_MAX)};
}

void h2_sender_free(struct h2_sender *sender)
{
    buffer_free(&sender->text);
    buffer_free(&sender->trailers);
}

ssize_t h2_sender_write(struct h2_sender *sender, struct cursor bytes)
{
    struct cursor taken = cursor_take_up_to(&bytes, TEXT_MAX - buffer_length(&sender->text));

    sender->was_full = cursor_at_end(&taken);
    if (sender->was_full)
        return layer_fail(EAGAIN);
    buffer_append_cursor(&sender->text, taken);
    return sender->text.failed ? layer_fail(ENOMEM) : (ssize_t)taken.length;
}

bool h2_sender_take_room(struct h2_sender *sender)
{
    if (!sender->was_full || buffer_length(&sender->text) > TEXT_MAX / 2)
        return false;
    sender->was_full = false;
    return true;
}

static void consume(struct h2_sender *sender, size_t count)
{
    buffer_consume(&sender->text, count);
    if (buffer_length(&sender->text) == 0)
        buffer_free(&sender->text);
}

enum parse h2_sender_find_head(struct h2_sender *sender, struct cursor *head)
{
    struct cursor text = buffer_view(&sender->text);
    enum parse result = http_scan_head(text, &sender->scanned);

    *head = cursor_take_up_to(&text, sender->scanned);
    return result;
}

void h2_sender_drop_head(struct h2_sender *sender)
{
    consume(sender, sender->scanned);
    sender->scanned = 0;
}

bool h2_sender_skip_no_chunks(struct h2_sender *sender)
{
    struct cursor text = buffer_view(&sender->text);

    if (!cursor_skip(&text, sender->scanned) || !cursor_equals(text, HTTP_NO_CHUNKS))
        return false;
    sender->scanned += text.length;
    return true;
}

/* Takes the next piece of the body, with at most `room` bytes of content. */
static enum parse take_piece(struct h2_sender *sender, struct cursor *text, size_t room,
                             struct cursor *data)
{
    enum http_body_state state = sender->body.state;
    bool is_content =
        state == BODY_COUNTED || state == BODY_UNTIL_CLOSE || state == BODY_CHUNK_DATA;
    struct cursor rest = *text, window = cursor_take_up_to(&rest, is_content ? room : SIZE_MAX);
    size_t before = window.length;
    enum parse result =
        http_body_take_with_trailers(&sender->body, &window, data, &sender->trailers);

    cursor_skip(text, before - window.length);
    return result;
}

static bool end_body(nghttp2_session *h2, int32_t id, struct h2_sender *sender, uint32_t *flags)
{
    AUTO_BUFFER struct buffer trailers = sender->trailers;
    struct h2_fields fields;

    sender->trailers = buffer_make(TEXT_MAX);
    fields.count = 0;
    if (trailers.failed || !h2_add_lines(&fields, buffer_view(&trailers), false))
        return false;
    *flags |= NGHTTP2_DATA_FLAG_EOF | (fields.count ? NGHTTP2_DATA_FLAG_NO_END_STREAM : 0);
    return fields.count == 0 || nghttp2_submit_trailer(h2, id, fields.items, fields.count) == 0;
}

static ssize_t provide(nghttp2_session *h2, int32_t id, uint8_t *block, size_t size,
                       uint32_t *flags, nghttp2_data_source *source, UNUSED void *context)
{
    struct h2_sender *sender = source->ptr;
    struct cursor text = buffer_view(&sender->text), data;
    enum parse result = PARSE_DONE;
    size_t length = 0;

    while (sender->body.state != BODY_DONE &&
           (result = take_piece(sender, &text, size - length, &data)) == PARSE_DONE) {
        if (data.length > 0)
            memcpy(block + length, data.data, data.length);
        length += data.length;
    }
    consume(sender, buffer_length(&sender->text) - text.length);
    if (sender->has_ended && sender->body.state == BODY_UNTIL_CLOSE && cursor_at_end(&text))
        sender->body.state = BODY_DONE;
    if (sender->body.state == BODY_DONE)
        return end_body(h2, id, sender, flags) ? (ssize_t)length
                                               : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (length > 0)
        return (ssize_t)length;
    return result == PARSE_INVALID || sender->has_ended ? NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE
                                                        : NGHTTP2_ERR_DEFERRED;
}

nghttp2_data_provider h2_sender_provider(struct h2_sender *sender)
{
    return (nghttp2_data_provider){.source.ptr = sender, .read_callback = provide};
}

nghttp2_option *h2_options_new(void)
{
    nghttp2_option *options;

    if (nghttp2_option_new(&options) != 0)
        return NULL;
    /* nghttp2 holds its estimate of a block to this, which is more than the head's length. */
    nghttp2_option_set_max_send_header_block_length(options, 2 * (size_t)HTTP_HEAD_MAX);
#if NGHTTP2_VERSION_NUM >= 0x013200
    /* Most peers take blanks around a value, as nghttp2 did before. We trim them. */
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
#endif
    return options;
}

bool h2_make_frames(nghttp2_session *h2, struct buffer *out)
{
    const uint8_t *frame;
    ssize_t length = 0;

    while (buffer_length(out) < FRAMES_BATCH && (length = nghttp2_session_mem_send(h2, &frame)) > 0)
        buffer_append(out, frame, (size_t)length);
    return length >= 0 && !out->failed;
}

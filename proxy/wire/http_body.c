#include "proxy/wire/http_body.h"

#include "base/macros.h"

enum {
    TRAILER_FIELDS_MAX = 256,
    CHUNK_DIGITS_MAX = 16
};

static const struct http_body trailer_section = {.state = BODY_TRAILER,
                                                 .remaining = TRAILER_FIELDS_MAX};

struct http_body http_body_counted(uint64_t length)
{
    return (struct http_body){.state = length > 0 ? BODY_COUNTED : BODY_DONE, .remaining = length};
}

void http_body_expect_trailers(struct http_body *body)
{
    body->has_trailers = true;
    if (body->state == BODY_DONE)
        http_body_end_count(body);
}

void http_body_end_count(struct http_body *body)
{
    *body = body->has_trailers ? trailer_section : http_body_counted(0);
}

static enum parse take_line(struct cursor *input, struct cursor *line)
{
    struct cursor rest = *input, window = cursor_take_up_to(&rest, HTTP_CHUNK_LINE_MAX);

    if (!cursor_take_until(&window, '\n', line))
        return window.length == HTTP_CHUNK_LINE_MAX ? PARSE_INVALID : PARSE_MORE;
    cursor_skip(input, line->length + 1);
    return cursor_skip_suffix(line, "\r") && cursor_all(*line, http_is_value_byte) ? PARSE_DONE
                                                                                   : PARSE_INVALID;
}

static bool read_chunk_size(struct http_body *body, struct cursor line)
{
    struct cursor digits = cursor_take_while(&line, byte_is_hex);

    line = cursor_trim(line);
    if (digits.length > CHUNK_DIGITS_MAX ||
        !cursor_to_number(digits, 16, INT64_MAX, &body->remaining) ||
        !(cursor_at_end(&line) || cursor_skip_prefix(&line, ";")))
        return false;
    if (body->remaining > 0)
        body->state = BODY_CHUNK_DATA;
    else
        *body = trailer_section;
    return true;
}

static bool read_framing(struct http_body *body, struct cursor line)
{
    switch (body->state) {
    case BODY_CHUNK_SIZE:
        return read_chunk_size(body, line);
    case BODY_CHUNK_END:
        body->state = BODY_CHUNK_SIZE;
        return cursor_at_end(&line);
    case BODY_TRAILER:
        if (cursor_at_end(&line)) {
            *body = http_body_counted(0);
            return true;
        }
        return cursor_contains(line, ':') && body->remaining-- > 0;
    default:
        return false;
    }
}

static enum parse take_framing(struct http_body *body, struct cursor *input)
{
    struct cursor rest = *input, line;
    struct http_body next = *body;
    enum parse result = take_line(&rest, &line);

    if (result != PARSE_DONE)
        return result;
    if (!read_framing(&next, line))
        return PARSE_INVALID;
    *body = next;
    *input = rest;
    return PARSE_DONE;
}

enum parse http_body_take(struct http_body *body, struct cursor *input, struct cursor *data)
{
    *data = cursor_make(NULL, 0);
    if (cursor_at_end(input))
        return PARSE_MORE;
    if (body->state == BODY_UNTIL_CLOSE) {
        *data = cursor_take_up_to(input, input->length);
        return PARSE_DONE;
    }
    if (body->state == BODY_COUNTED || body->state == BODY_CHUNK_DATA) {
        *data = cursor_take_up_to(input, MIN(body->remaining, input->length));
        body->remaining -= data->length;
        if (body->remaining == 0 && body->state == BODY_COUNTED)
            http_body_end_count(body);
        else if (body->remaining == 0)
            body->state = BODY_CHUNK_END;
        return PARSE_DONE;
    }
    return take_framing(body, input);
}

enum parse http_body_take_with_trailers(struct http_body *body, struct cursor *input,
                                        struct cursor *data, struct buffer *trailers)
{
    bool was_in_trailers = body->state == BODY_TRAILER;
    struct cursor before = *input;
    enum parse result = http_body_take(body, input, data);

    if (was_in_trailers && body->state == BODY_TRAILER)
        buffer_append_cursor(trailers, cursor_take_up_to(&before, before.length - input->length));
    return result;
}

void http_append_chunk(struct buffer *out, struct cursor data)
{
    if (cursor_at_end(&data))
        return;
    buffer_printf(out, "%zx\r\n", data.length);
    buffer_append_cursor(out, data);
    buffer_append_string(out, "\r\n");
}

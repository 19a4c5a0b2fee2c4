/* The head of a response, which only tells us where that ends. */
#include "proxy/wire/http_head.h"

static bool read_status_line(struct cursor line, struct http_response *response)
{
    struct cursor digits;
    uint64_t status;
    unsigned minor;

    if (!http_take_version(&line, &minor) || !cursor_take_word(&line, &digits) ||
        !cursor_to_number(digits, 10, 999, &status) || status < 100)
        return false;
    response->status = (unsigned)status;
    response->keeps_alive = minor == 1;
    return true;
}

/* What a response's fields say of its end. */
struct framing {
    bool is_chunked;
    bool has_length;
    uint64_t length;
};

/* RFC 9112 §6.3: a length may be repeated, if it is the same. False for what has no one meaning. */
static bool read_field(struct cursor name, struct cursor value, struct framing *framing)
{
    struct framing before = *framing;

    if (cursor_equals_caseless(name, "transfer-encoding")) {
        framing->is_chunked = cursor_equals_caseless(value, "chunked");
        return framing->is_chunked || cursor_equals_caseless(value, "identity");
    }
    if (cursor_equals_caseless(name, "content-length")) {
        framing->has_length = cursor_to_number(value, 10, INT64_MAX, &framing->length);
        return framing->has_length && (!before.has_length || before.length == framing->length);
    }
    return true;
}

static struct http_body body_of(const struct framing *framing)
{
    if (framing->is_chunked)
        return (struct http_body){.state = BODY_CHUNK_SIZE};
    return framing->has_length ? http_body_counted(framing->length)
                               : (struct http_body){.state = BODY_UNTIL_CLOSE};
}

/* Whatever is unclear about a response's length, the end of the connection settles. */
bool http_parse_response(struct cursor head, bool answers_head, struct http_response *response)
{
    struct framing framing = {0};
    struct cursor line, name;
    bool is_clear = true, closes = false;

    cursor_take_while(&head, byte_is_blank);
    if (!cursor_take_until(&head, '\n', &line) || !read_status_line(line, response))
        return false;
    response->fields = head;
    while (cursor_take_until(&head, '\n', &line)) {
        if (!cursor_take_until(&line, ':', &name))
            continue;
        line = cursor_trim(line);
        is_clear &= read_field(name, line, &framing);
        if (cursor_equals_caseless(name, "connection")) {
            closes |= http_list_has(line, "close");
            response->keeps_alive |= http_list_has(line, "keep-alive");
        }
    }
    response->is_unclear = !is_clear;
    if (answers_head || response->status < 200 || response->status == 204 ||
        response->status == 304)
        response->body = http_body_counted(0);
    else
        response->body = body_of(is_clear ? &framing : &(struct framing){0});
    response->keeps_alive &= !closes && response->body.state != BODY_UNTIL_CLOSE &&
                             !(framing.is_chunked && framing.has_length);
    return true;
}

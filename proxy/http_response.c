/* The head of a response, which only tells us where that ends. */
#include "proxy/http_head.h"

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

/* Whatever is unclear about a response's length, the end of the connection settles. */
bool http_parse_response(struct cursor head, bool answers_head, struct http_response *response)
{
    struct http_body body = {BODY_UNTIL_CLOSE, 0};
    struct cursor line, name;
    unsigned framings = 0;
    bool closes = false;
    uint64_t length;

    cursor_take_while(&head, byte_is_blank);
    if (!cursor_take_until(&head, '\n', &line) || !read_status_line(line, response))
        return false;
    response->fields = head;
    while (cursor_take_until(&head, '\n', &line)) {
        if (!cursor_take_until(&line, ':', &name))
            continue;
        line = cursor_trim(line);
        if (cursor_equals_caseless(name, "connection")) {
            closes |= http_list_has(line, "close");
            response->keeps_alive |= http_list_has(line, "keep-alive");
        } else if (cursor_equals_caseless(name, "transfer-encoding")) {
            framings += cursor_equals_caseless(line, "chunked") ? 1 : 2;
            body.state = BODY_CHUNK_SIZE;
        } else if (cursor_equals_caseless(name, "content-length")) {
            length = 0;
            framings += cursor_to_number(line, 10, INT64_MAX, &length) ? 1 : 2;
            body = http_body_counted(length);
        }
    }
    if (answers_head || response->status < 200 || response->status == 204 ||
        response->status == 304)
        body = http_body_counted(0);
    else if (framings != 1)
        body.state = BODY_UNTIL_CLOSE;
    response->body = body;
    response->keeps_alive &= !closes && body.state != BODY_UNTIL_CLOSE;
    return true;
}

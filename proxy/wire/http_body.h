/* Follows the framing of an HTTP/1.1 body (RFC 9112 §6 and §7), to find where it ends. */
#pragma once

#include "base/buffer.h"

enum {
    HTTP_CHUNK_LINE_MAX = 8192
};

/* A chunked body with no content and no trailers. */
#define HTTP_NO_CHUNKS "0\r\n\r\n"

enum http_body_state {
    BODY_DONE,
    BODY_COUNTED, /* `remaining` bytes are left */
    BODY_UNTIL_CLOSE,
    BODY_CHUNK_SIZE,
    BODY_CHUNK_DATA, /* `remaining` bytes are left of this chunk */
    BODY_CHUNK_END,
    BODY_TRAILER, /* `remaining` more fields may come */
};

struct http_body {
    enum http_body_state state;
    uint64_t remaining;
    bool has_trailers; /* though it is counted; see http_body_expect_trailers */
};

struct http_body http_body_counted(uint64_t length);

/*
 * HTTP/2 allows trailers after a body of known length. In the text that stands for such a message
 * inside the gate, a trailer section, which may be just its empty line, follows the counted body.
 */
void http_body_expect_trailers(struct http_body *body);

/* Moves on from a counted body, once `remaining` is 0. */
void http_body_end_count(struct http_body *body);

static inline bool http_body_is_chunked(const struct http_body *body)
{
    return body->state >= BODY_CHUNK_SIZE;
}

/*
 * Takes the next piece of an unfinished body from `input`: some content, which goes in `data`, or
 * one line of framing, which leaves `data` empty. Only PARSE_DONE takes or changes anything, so a
 * caller that tries again meets the same fault.
 */
enum parse http_body_take(struct http_body *body, struct cursor *input, struct cursor *data);

/* The same, and a trailer's line is appended to `trailers`. */
enum parse http_body_take_with_trailers(struct http_body *body, struct cursor *input,
                                        struct cursor *data, struct buffer *trailers);

/* Appends nothing for no data, since an empty chunk would end the body. */
void http_append_chunk(struct buffer *out, struct cursor data);

/* What RFC 9110 §5.5 allows in a field's value. */
static inline bool http_is_value_byte(uint8_t byte)
{
    return byte == '\t' || (byte >= ' ' && byte != 0x7f);
}

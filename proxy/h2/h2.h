/*
 * HTTP/2 is spoken only at the edges. Inside the gate every request is HTTP/1.1, so one parser and
 * one check see them all. This is what the two edges share: turning an HTTP/1.1 message into
 * frames.
 */
#pragma once

#include <nghttp2/nghttp2.h>

#include "proxy/wire/http_head.h"

/* Its items point into the text that they came from. */
struct h2_fields {
    nghttp2_nv items[2 * HTTP_FIELDS_MAX];
    size_t count;
};

void h2_add_field(struct h2_fields *fields, const char *name, struct cursor value);

/*
 * Adds HTTP/1.1 field lines, less those that HTTP/2 forbids, folded ones and a repeated length.
 * False if there are too many.
 */
bool h2_add_lines(struct h2_fields *fields, struct cursor lines, bool keeps_length);

/* A message that comes as HTTP/1.1 text, and leaves as fast as flow control lets it. */
struct h2_sender {
    struct buffer text;
    size_t scanned;
    bool has_head; /* it was submitted, and `body` follows the rest */
    struct http_body body;
    struct buffer trailers;
    bool has_ended; /* no more text will come */
    bool was_full;  /* a write was refused, and its writer needs waking */
};

struct h2_sender h2_sender_make(void);
void h2_sender_free(struct h2_sender *sender);

/* As a layer's write. */
ssize_t h2_sender_write(struct h2_sender *sender, struct cursor bytes);

/* Whether the writer that was refused should try again. It says so once. */
bool h2_sender_take_room(struct h2_sender *sender);

/* Finds the next head. It stays in place until h2_sender_drop_head. */
enum parse h2_sender_find_head(struct h2_sender *sender, struct cursor *head);
void h2_sender_drop_head(struct h2_sender *sender);

/* If the head that was found is followed by HTTP_NO_CHUNKS, has that dropped with it. */
bool h2_sender_skip_no_chunks(struct h2_sender *sender);

nghttp2_data_provider h2_sender_provider(struct h2_sender *sender);

/* The options that both edges use. NULL if there is no memory. */
nghttp2_option *h2_options_new(void);

/* Appends the frames that are ready, up to a good size for one write. False on a fatal error. */
bool h2_make_frames(nghttp2_session *h2, struct buffer *out);

static inline bool h2_ends_stream(const nghttp2_frame *frame)
{
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
}

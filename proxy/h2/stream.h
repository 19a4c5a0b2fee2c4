/* An h2_stream is the layer that joins one HTTP/2 stream after another to a session with no socket.
 */
#pragma once

#include "proxy/h2/h2.h"
#include "proxy/session.h"

enum {
    H2_STREAMS_MAX = 100,
    H2_STREAM_WINDOW = 256 * 1024,
};

/* What the h2_streams of one connection share. */
struct h2_streams {
    nghttp2_session *h2;
    struct session *parent;
    struct event *has_frames; /* a timer, for the parent to send them */
    LIST_HEAD(, h2_stream) busy, idle;
    size_t count;
    bool has_failed; /* a reset could not be queued, so nothing more may be sent */
};

/* What follows a request's head, in the text that its session reads. */
enum h2_stream_body {
    H2_STREAM_NO_BODY,
    H2_STREAM_COUNTED, /* and then trailers; see http_body_expect_trailers */
    H2_STREAM_CHUNKED,
};

/* Gives a stream to an h2_stream, idle or new. `head` is its request. NULL if there is no room. */
struct h2_stream *h2_stream_begin(struct h2_streams *h2_streams, int32_t id, struct cursor head,
                                  enum h2_stream_body body);

void h2_stream_add_data(struct h2_stream *h2_stream, struct cursor data);
void h2_stream_end_request(struct h2_stream *h2_stream, struct cursor trailers);
void h2_stream_note_sent(struct h2_stream *h2_stream, const nghttp2_frame *frame);

/* Whether the response has begun, or is through. */
bool h2_stream_has_response(const struct h2_stream *h2_stream);

/* Its stream has closed. This may free the h2_stream. */
void h2_stream_finish(struct h2_stream *h2_stream);

void h2_streams_free(struct h2_streams *h2_streams);

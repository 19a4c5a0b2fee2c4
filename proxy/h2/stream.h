/* The layer that joins one HTTP/2 stream after another to a connection with no socket. */
#pragma once

#include "proxy/h2/h2.h"
#include "proxy/ingress/downstream.h"

enum {
    H2_STREAMS_MAX = 100,
    H2_STREAM_WINDOW = 256 * 1024,
};

/* Each takes the owner of a connection: the first two the parent's, and the rest a stream's. */
struct h2_callbacks {
    struct downstream *(*spawn)(void *owner); /* one with no socket; NULL if there are too many */
    void (*log_denial)(void *owner, enum reason reason, const char *why);

    bool (*awaits_request)(const void *owner);
    bool (*was_refused)(const void *owner); /* its request, by an origin that did not process it */
    void (*end)(void *owner, const char *error); /* closes the connection; `error` may be NULL */
};

/* What the streams of one connection share. */
struct h2_streams {
    nghttp2_session *h2;
    struct downstream *parent;
    const struct h2_callbacks *callbacks;
    struct event *has_frames; /* a timer, for the parent to send them */
    LIST_HEAD(, h2_stream) busy, idle;
    size_t count;
    bool has_failed; /* a reset could not be queued, so nothing more may be sent */
};

/* What follows a request's head, in the text that its owner reads. */
enum h2_stream_body {
    H2_STREAM_NO_BODY,
    H2_STREAM_COUNTED, /* and then trailers; see http_body_expect_trailers */
    H2_STREAM_CHUNKED,
};

/* Gives the stream `id`, with its request, to an idle or new layer. NULL if there is no room. */
struct h2_stream *h2_stream_begin(struct h2_streams *streams, int32_t id, struct cursor head,
                                  enum h2_stream_body body);

void h2_stream_add_data(struct h2_stream *stream, struct cursor data);
void h2_stream_end_request(struct h2_stream *stream, struct cursor trailers);
void h2_stream_note_sent(struct h2_stream *stream, const nghttp2_frame *frame);

/* Whether the response has begun, or is through. */
bool h2_stream_has_response(const struct h2_stream *stream);

/* The HTTP/2 stream has closed. This may free the layer. */
void h2_stream_finish(struct h2_stream *stream);

void h2_streams_free(struct h2_streams *streams);

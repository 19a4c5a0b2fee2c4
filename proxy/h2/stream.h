/* A strand is the layer that joins one HTTP/2 stream after another to a session with no socket. */
#pragma once

#include "proxy/h2/h2.h"
#include "proxy/session.h"

enum {
    H2_STREAMS_MAX = 100,
    H2_STREAM_WINDOW = 256 * 1024,
};

/* What the strands of one connection share. */
struct strands {
    nghttp2_session *h2;
    struct session *parent;
    struct event *has_frames; /* a timer, for the parent to send them */
    LIST_HEAD(, strand) busy, idle;
    size_t count;
    bool has_failed; /* a reset could not be queued, so nothing more may be sent */
};

/* What follows a request's head, in the text that its session reads. */
enum strand_body {
    STRAND_NO_BODY,
    STRAND_COUNTED, /* and then trailers; see http_body_expect_trailers */
    STRAND_CHUNKED,
};

/* Gives a stream to a strand, idle or new. `head` is its request. NULL if there is no room. */
struct strand *strand_begin(struct strands *strands, int32_t id, struct cursor head,
                            enum strand_body body);

void strand_add_data(struct strand *strand, struct cursor data);
void strand_end_request(struct strand *strand, struct cursor trailers);
void strand_note_sent(struct strand *strand, const nghttp2_frame *frame);

/* Whether the response has begun, or is through. */
bool strand_has_response(const struct strand *strand);

/* Its stream has closed. This may free the strand. */
void strand_finish(struct strand *strand);

void strands_free(struct strands *strands);

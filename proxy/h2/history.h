/*
 * What a client has said of its latest streams. nghttp2 forgets a stream once that is closed, and
 * then ignores frames for it which RFC 9113 §5.1 and §5.1.1 make errors. Only the client's own
 * frames count here, so one that crossed a reset of ours on the wire is never held against it.
 */
#pragma once

#include <nghttp2/nghttp2.h>

#include "base/cursor.h"

enum {
    H2_FRAME_HEADER_SIZE = 9,
    H2_HISTORY_MAX = 256,
};

/* Zeroed is a new connection's. */
struct h2_history {
    uint32_t count; /* of the odd stream ids, up to the highest that was used */
    uint8_t states[H2_HISTORY_MAX];
};

bool h2_take_frame_header(struct cursor *input, nghttp2_frame_hd *header);

/* Returns the error code that the frame earns, or NGHTTP2_NO_ERROR if it is nghttp2's to judge. */
uint32_t h2_history_add(struct h2_history *history, const nghttp2_frame_hd *header);

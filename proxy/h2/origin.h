/* A layer that makes an HTTP/2 origin look like a kept-alive HTTP/1.1 one. */
#pragma once

#include "proxy/io/stream.h"
#include "proxy/wire/http_head.h"

/* WebSocket needs an upgrade, and an HTTP/1.0 client could not read the chunks that come back. */
static inline bool h2_origin_can_carry(const struct http_request *request)
{
    return !request->wants_websocket && request->minor_version == 1;
}

/* False if there is no memory. */
bool h2_origin_push(struct stream *stream);

/* The next request's body is as http_body_expect_trailers says. */
void h2_origin_expect_trailers(struct stream *stream);

/*
 * For a request that got no byte of a response: whether the origin is known not to have processed
 * it (RFC 9113 §8.7), since it said so or was never sent it.
 */
bool h2_origin_has_refused(const struct stream *stream);

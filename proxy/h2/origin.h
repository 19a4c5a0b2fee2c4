/*
 * A connection to an HTTP/2 origin. It has slots, each of which carries one stream at a time, and
 * is a layer that looks like a kept-alive HTTP/1.1 connection.
 */
#pragma once

#include "proxy/io/stream.h"
#include "proxy/wire/http_head.h"

/* WebSocket needs an upgrade, and an HTTP/1.0 client could not read the chunks that come back. */
static inline bool h2_origin_can_carry(const struct http_request *request)
{
    return !request->wants_websocket && request->minor_version == 1;
}

/* For the connections to one origin that may have several slots. */
struct h2_sharing {
    size_t slots_max; /* by its latest SETTINGS, and presumed of a connection that has had none */
    size_t *lent;     /* what all the gate's streams have added to their windows */
};

/*
 * Takes `socket`, which is malloc'd, unless there is no memory. With no `sharing`, it must have
 * exactly one slot by the next turn of the loop.
 */
struct h2_origin *h2_origin_new(struct stream *socket, struct h2_sharing *sharing);

/* Once it has no slots. With `aborts`, what the kernel has yet to send is dropped. */
void h2_origin_free(struct h2_origin *origin, bool aborts);

bool h2_origin_has_slots(const struct h2_origin *origin);
bool h2_origin_has_room(const struct h2_origin *origin);

/*
 * Returns a malloc'd stream with no socket, or NULL. To close that resets the HTTP/2 stream in
 * hand, and no other.
 */
struct stream *h2_origin_add_slot(struct h2_origin *origin, void (*wake_owner)(void *),
                                  void *owner);

/* These three take a slot. The next request's body is as http_body_expect_trailers says. */
void h2_origin_expect_trailers(struct stream *stream);

/* Whether its stream is open. That may outlast the response, and a next request would wait. */
bool h2_origin_is_busy(const struct stream *stream);

/*
 * For a request that got no byte of a response: whether the origin is known not to have processed
 * it (RFC 9113 §8.7), since it said so or was never sent it.
 */
bool h2_origin_has_refused(const struct stream *stream);

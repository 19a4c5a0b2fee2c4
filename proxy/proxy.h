/*
 * The proxy: every TCP connection that the workload makes, captured or sent to it on purpose. These
 * act on all sessions at once. session.h has struct proxy, and the way in for a connection.
 */
#pragma once

#include "proxy/session.h"

/* Takes a copy of a keyring, and calls proxy_mark_stale. */
bool proxy_set_keys(struct proxy *proxy, struct cursor items, struct error *error);

/* Call it every second or so. */
void proxy_tick(struct proxy *proxy);

/* After the policy has changed: no connection moves another byte until it has been rechecked. */
void proxy_mark_stale(struct proxy *proxy);

/* Rechecks those that have not run since, and cuts what is now denied. It yields (base/yield.h). */
void proxy_recheck(struct proxy *proxy);

/* Ends the connections that are between requests, and tells HTTP/2 clients to send no more. */
void proxy_wind_down(struct proxy *proxy);

/* Connections that still hold something that a client sent. `progress` changes as that moves. */
size_t proxy_count_undelivered(const struct proxy *proxy, uint64_t *progress);

/* Ends and logs every connection. */
void proxy_free(struct proxy *proxy);

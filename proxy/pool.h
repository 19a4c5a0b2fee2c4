/*
 * The HTTP/2 origin connections that the streams of one client connection share. Those streams have
 * one host, port, token, approval and program, so a pool cannot mix two clients, and one `connect`
 * record is true of them all. A pool holds nothing open: a connection ends with its last slot, and
 * each slot is a session's, which is judged, metered and cut like any other.
 */
#pragma once

#include "base/error.h"
#include "base/waiter.h"
#include "enforce/verdict.h"
#include "proxy/h2/origin.h"

enum {
    POOL_HINTS = 256
};

/* What all pools share. Zeroed is new. */
struct pools {
    uint64_t http1_origins[POOL_HINTS]; /* hashes of those that last turned HTTP/2 down */
    size_t lent;                        /* see struct h2_sharing */
};

/* An HTTP/2 connection to an origin, and what its `close` record needs. */
struct pool_conn {
    struct h2_origin *h2;
    struct pool *pool; /* NULL for an HTTP/1.1 client's, which is not shared */
    LIST_ENTRY(pool_conn) link;
    uint64_t id, opened_at, parent_id;
    struct address address;
    uint64_t sent, received; /* through the slots that have closed */
    struct error error;      /* the latest of theirs, or empty */
    bool was_joined;         /* it has had a second slot */
    bool is_aborted;         /* a slot was, and its bytes may still be in the kernel's queue */
};

enum pool_dial {
    POOL_DIAL_HTTP2,
    POOL_DIAL_HTTP1,
    POOL_DIAL_FAILED,
    POOL_DIAL_ABANDONED,
};

/* NULL if there is no memory. */
struct pool *pool_new(struct pools *pools, struct event_base *base, const struct host *host,
                      uint16_t port);

/* Takes NULL. Its connections, dials and waiters must have gone. */
void pool_free(struct pool *pool);

/* One with room for a slot, that goes by this parent proxy to an address of `vetted`; or NULL. */
struct pool_conn *pool_find(const struct pool *pool, uint64_t parent_id,
                            const struct answer *vetted);

/* If a dial that is under way should have room for one more, has `waiter` wait for its end. */
bool pool_wait(struct pool *pool, struct waiter *waiter);

void pool_begin_dial(struct pool *pool);
void pool_end_dial(struct pool *pool, enum pool_dial outcome);

/* `pool` may be NULL. These are as h2_origin_new and h2_origin_free. */
struct pool_conn *pool_conn_new(struct pool *pool, struct stream *socket);
void pool_conn_free(struct pool_conn *conn);

/* Takes the figures of a slot that has closed. True if that was the last. */
bool pool_conn_leave(struct pool_conn *conn, uint64_t sent, uint64_t received, const char *error);

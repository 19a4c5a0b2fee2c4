/*
 * A connection to an origin, from its `connect` record to its `close`, and the records of what was
 * asked of it or denied. A client has one at a time. Wherever a `request` is asked for, that is the
 * HTTP request that has yet to be sent, or NULL. With an HTTP/2 origin, this is one slot of the
 * connection (pool.h), and the last slot to close writes the `close`.
 *
 *     DIAL ─ CONNECTED ─ [PARENT_TLS] ─ [PARENT_REPLY] ─ REACHED ─ [ORIGIN_TLS, and perhaps HTTP/2]
 */
#pragma once

#include "proxy/ingress/downstream.h"
#include "proxy/pool.h"
#include "proxy/wire/http_head.h"

enum upstream_state {
    UPSTREAM_DIAL,
    UPSTREAM_CONNECTED,
    UPSTREAM_PARENT_TLS,
    UPSTREAM_PARENT_REPLY,
    UPSTREAM_REACHED,
    UPSTREAM_ORIGIN_TLS,
};

/* With all but `client` and `pool` zeroed, it is closed. */
struct upstream_conn {
    struct downstream *client; /* whose it is; its handshakes use that timer */
    struct pool *pool;         /* of the client's HTTP/2 connection, or NULL */
    uint64_t id;               /* `conn` in the log; 0 while it is closed */
    uint64_t opened_at;
    uint64_t parent_id; /* a hash of the parent proxy that it goes through; 0 for none */
    union {             /* an idle connection has no room for both within its 1 KiB */
        struct dialer *dialer;
        struct pool_conn *conn; /* if it `speaks_h2` */
    };
    struct stream *stream; /* NULL until it has connected */
    struct meter *meters;  /* for the ceilings' upload budgets, once there is one */
    struct address address;
    enum upstream_state state;
    bool has_address;
    bool speaks_h2;
    bool is_awaited;   /* the pool counts on its dial */
    bool is_forwarded; /* requests go to the parent proxy as they are, in no tunnel */
};

enum upstream_status {
    UPSTREAM_WAIT,
    UPSTREAM_RECHECK, /* the policy may have changed: call upstream_recheck, then step again */
    UPSTREAM_READY,
    UPSTREAM_FAILED,
};

/*
 * Writes the `connect` record and prepares to dial; nothing is sent until upstream_step. If the
 * session ends during its lookup, `answer` is NULL: that only logs, and leaves `error` unset.
 */
bool upstream_open(struct upstream_conn *upstream, const struct verdict *verdict,
                   const struct answer *answer, const struct http_request *request,
                   struct error *error);
enum upstream_status upstream_step(struct upstream_conn *upstream,
                                   const struct http_request *request, struct error *error);

/* In place of upstream_open: takes a slot of an open connection, if the pool has one that fits. */
bool upstream_join(struct upstream_conn *upstream, const struct verdict *verdict,
                   const struct answer *answer);

/* Logs the close, if it is open. `error` may be NULL. It can then be opened again. */
void upstream_close(struct upstream_conn *upstream, const char *error);

/* Takes the verdict of a recheck, and sets the upload meter by it. Returns why to cut, or NULL. */
const char *upstream_recheck(struct upstream_conn *upstream, const struct verdict *verdict);

/* Whether it may be kept for `request`, which is for the same host and port. */
bool upstream_can_carry(struct upstream_conn *upstream, const struct http_request *request);

/* Whether its client speaks HTTP/1.1, and so cannot be told of the origin's GOAWAY or refusal. */
static inline bool upstream_hides_h2(const struct upstream_conn *upstream)
{
    return upstream->speaks_h2 && upstream->client->stream.fd >= 0;
}

/* Whether its origin may refuse a request because of other streams that we put beside it. */
static inline bool upstream_is_shared(const struct upstream_conn *upstream)
{
    return upstream->speaks_h2 && upstream->conn->was_joined;
}

/* Appends our Proxy-Authorization field for the parent proxy, if we have credentials. */
void upstream_append_authorization(const struct upstream_conn *upstream, struct buffer *head);

/* Whether `response` is the parent proxy's own, and must be kept from the client. Sets `error`. */
bool upstream_withholds(const struct upstream_conn *upstream, const struct http_response *response,
                        struct error *error);

void upstream_log_request(const struct upstream_conn *upstream, const struct verdict *verdict,
                          const struct http_request *request);

/* A further verdict on a connection that is open, which observe mode lets go on. */
void upstream_log_verdict(const struct upstream_conn *upstream, const struct verdict *verdict);

/* Closes it first. */
void upstream_log_denial(struct upstream_conn *upstream, const struct verdict *verdict,
                         const struct http_request *request);

/* A lookup has its own record, since `connect` may come much later or be rate-limited. */
void upstream_log_lookup(const struct upstream_conn *upstream, const struct host *host);

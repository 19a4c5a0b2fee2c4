/* The proxy: every TCP connection that the workload makes, captured or sent to it on purpose. */
#pragma once

#include "base/table.h"
#include "enforce/enforcer.h"
#include "proxy/io/pipes.h"
#include "proxy/io/poller.h"
#include "proxy/tls/keys.h"

enum listener_kind {
    LISTENER_TRANSPARENT, /* redirected by the kernel */
    LISTENER_EXPLICIT,    /* CONNECT and absolute-form HTTP */
};

struct identities {
    bool are_needed;
    struct table holders;
    struct remembered *remembered;
};

struct proxy {
    struct event_base *base;
    struct poller poller;
    struct enforcer *enforcer;
    size_t descriptor_room; /* how many connections there are descriptors for */

    LIST_HEAD(, session) sessions;
    size_t session_count;
    /* The denied, and then, oldest first, those yet to show a token or name a host. */
    TAILQ_HEAD(, session) pending;
    size_t pending_count;
    struct pipes pipes;
    struct tls_keys keys;
    struct identities identities;
};

/* Takes a non-blocking connection. */
void proxy_accept(struct proxy *proxy, int fd, enum listener_kind kind,
                  const struct address *client);

/* The session is a pending connection no longer, and will not be closed to make room. */
void proxy_remove_pending(struct session *session);

/* The session was denied, and will be the first to be closed to make room. */
void proxy_mark_denied(struct session *session);

/* Takes a copy of a keyring, and cuts the connections that rested on what it no longer has. */
bool proxy_set_keys(struct proxy *proxy, struct cursor items, struct error *error);

/* For a session that was just made. False if more are open than may be. */
bool proxy_make_room(struct proxy *proxy);

/* Call it every second or so. */
void proxy_tick(struct proxy *proxy);

/* After the policy has changed, cuts the connections that it now denies. */
void proxy_recheck(struct proxy *proxy);

/* Ends the connections that are between requests, and tells HTTP/2 clients to send no more. */
void proxy_wind_down(struct proxy *proxy);

/* Connections that still hold something that a client sent. `progress` changes as that moves. */
size_t proxy_count_undelivered(const struct proxy *proxy, uint64_t *progress);

/* Ends and logs every connection. */
void proxy_free(struct proxy *proxy);

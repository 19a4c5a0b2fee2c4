/*
 * A session joins a client's connection (ingress/downstream.h), the HTTP request in hand
 * (request.h) and a connection to an origin (upstream.h). None of them calls the session. Every
 * event only sets a flag and runs the session, which takes its state's step until one has to wait.
 *
 *     INGRESS ─┬───────────┬─ ADMIT ─ DIAL ─┬─ RELAY
 *              ├─ REQUEST ─┘                └─ EXCHANGE ─ REQUEST …
 *              └─ MULTIPLEX, which starts a session at REQUEST for each HTTP/2 stream
 *
 * ADMIT goes back to INGRESS in two cases. A tunnel to a tls or http port is granted, and admitted
 * again once the hello or request inside has named the same host. An inspected host's hello is
 * answered here, and each request is then admitted by itself. A git push goes
 * from ADMIT to PUSH, where its commands are read, and back; if it is refused, DRAIN takes its
 * pack. Any state may end in LINGER.
 */
#pragma once

#include "proxy/upstream.h"

/* What all sessions share. The gate sets the first four members, and zeroes the rest. */
struct proxy {
    struct event_base *base;
    struct poller poller;
    struct enforcer *enforcer;
    size_t descriptor_room; /* how many connections there are descriptors for */

    LIST_HEAD(, session) sessions; /* the newest first */
    size_t session_count;
    struct session *next_to_recheck; /* the place of proxy_recheck in that list */
    /* For eviction: first the denied, and then, oldest first, those with no token or host yet. */
    TAILQ_HEAD(, session) pending;
    size_t pending_count;
    struct pipes pipes;
    struct pools pools;
    struct tls_keys keys;
    struct identities identities;
};

enum session_state {
    SESSION_INGRESS,
    SESSION_REQUEST,
    SESSION_ADMIT,
    SESSION_PUSH,
    SESSION_DRAIN,
    SESSION_DIAL,
    SESSION_RELAY,
    SESSION_EXCHANGE,
    SESSION_MULTIPLEX,
    SESSION_LINGER,
};

struct session {
    struct downstream client;
    struct request *request; /* or NULL */
    struct upstream_conn upstream;
    struct h2_client *h2; /* in SESSION_MULTIPLEX */

    struct proxy *proxy;
    LIST_ENTRY(session) link;
    TAILQ_ENTRY(session) pending_link;
    struct waiter waiter; /* for a lookup, another's dial, a person's answer or the log */
    uint32_t accepted_at; /* the low bits of clock_now */
    enum session_state state : 8;
    bool is_pending : 1;
    bool is_unlogged : 1;      /* it is allowed, and waits for its lookup or another's dial */
    bool is_held : 1;          /* for a person's approval */
    bool is_stale : 1;         /* its upstream has yet to be held to a new policy */
    bool needs_keep_alive : 1; /* set by the first proxy_tick that it lives to see */
};

/* Takes a non-blocking connection, and starts its session. */
void proxy_accept(struct proxy *proxy, int fd, enum listener_kind kind,
                  const struct address *source);

/* Logs whatever it leaves unfinished. */
void session_free(struct session *session);

/* Whether today's policy allows its connected upstream. If not, that is cut; free the session. */
bool session_recheck(struct session *session);

/* Starts HTTP/2 with the client; public for the fuzzer. False if there is no memory. */
bool session_multiplex(struct session *session);

/*
 * One client connection, as a state machine. Every event only sets a flag and calls session_run,
 * which takes the current state's step until one has to wait.
 *
 *     transparent:  IDENTIFY ─┬─ an address or tcp rule ──┐
 *                             └─ SNIFF ─┬─ HELLO ─────────┤
 *                                       └─ REQUEST ───────┼─ ADMIT ─ DIAL ─┬─ RELAY
 *     explicit:     GREET ─┬───────────── REQUEST ────────┤                └─ EXCHANGE ─ REQUEST …
 *                          └───────────── SOCKS… ─────────┘
 *
 * A tunnel to a tls or http port is admitted twice: for its 200, and again, for good, once the
 * hello or request inside has named the same host. Any state may end in LINGER.
 *
 * An inspected host's hello is answered here, and each request then comes round to ADMIT:
 *
 *     HELLO ─ ADMIT ─ DECRYPT ─┬─ REQUEST ─ ADMIT ─ DIAL ─ ENCRYPT ─ EXCHANGE ─ REQUEST …
 *                              └─ MULTIPLEX, which starts a session at REQUEST for each stream
 */
#pragma once

#include "proxy/io/stream.h"
#include "proxy/proxy.h"
#include "proxy/wire/hello.h"

enum session_state {
    SESSION_IDENTIFY, /* transparent.c */
    SESSION_SNIFF,
    SESSION_PEEK,  /* peek.c */
    SESSION_GREET, /* explicit.c */
    SESSION_UNWRAP,
    SESSION_SOCKS_GREETING, /* socks.c */
    SESSION_SOCKS_LOGIN,
    SESSION_SOCKS_REQUEST,
    SESSION_HELLO,   /* tls.c */
    SESSION_REQUEST, /* request.c */
    SESSION_ADMIT,   /* upstream connection.c */
    SESSION_DIAL,
    SESSION_PARENT_TLS, /* parent.c */
    SESSION_PARENT_REPLY,
    SESSION_DECRYPT, /* inspect.c */
    SESSION_ENCRYPT,
    SESSION_MULTIPLEX, /* h2_client.c */
    SESSION_RELAY,     /* relay.c */
    SESSION_EXCHANGE,  /* exchange.c */
    SESSION_LINGER,    /* farewell.c */
};

enum step {
    STEP_AGAIN,
    STEP_WAIT,  /* for a socket, the timer or the waiter */
    STEP_YIELD, /* there is more to do, after other connections have had a turn */
    STEP_END,
};

enum via {
    VIA_TRANSPARENT,
    VIA_CONNECT,
    VIA_HTTP,
    VIA_SOCKS5,
};

enum {
    SESSION_HEAD_TIMEOUT_MS = 30000,
    SESSION_TURN = 16, /* reads, before a busy connection yields */
};

struct session {
    struct proxy *proxy;
    LIST_ENTRY(session) link;
    enum session_state state;
    enum via via;
    enum protocol protocol; /* what the client speaks, as far as it is checked */
    bool in_tunnel;         /* `host` and `port` are fixed, by a CONNECT or by inspection */
    bool is_inspected;      /* the client's TLS ends here */
    bool origin_speaks_h2;
    bool expects_trailers; /* after the counted body of its HTTP/2 stream */
    uint8_t replays;       /* of the request in hand */
    bool is_pending;
    bool has_lasted;   /* long enough for its origins to need keep-alive */
    bool is_forwarded; /* its requests go to the parent proxy as they are, in no tunnel */
    bool has_expired;  /* the timer went off */
    bool is_resolving;
    bool is_held;     /* for a person's approval */
    bool is_approved; /* for `host` and `port` */
    uint16_t port;
    struct host host;
    struct endpoint destination; /* where a captured client meant to connect */
    struct address client_address;
    const struct client *who; /* NULL until it shows a token */
    TAILQ_ENTRY(session) pending_link;

    struct stream client;
    struct waiter waiter;
    struct event timer;
    struct hello_reader hello;
    size_t head_scanned;
    struct exchange *exchange; /* the HTTP request in hand, or NULL */
    struct h2_client *h2;

    /* The upstream connection: from an allowed `connect` record to its `close`. */
    uint64_t conn;      /* 0 if there is none */
    uint64_t opened_at; /* for a pending connection, when it was accepted */
    uint64_t parent_id; /* see parent_id */
    struct dialer *dialer;
    struct stream *origin;
    struct address origin_address;
    bool has_origin_address;
};

struct session *session_new(struct proxy *proxy, int fd, enum listener_kind kind,
                            const struct address *client);
void session_free(struct session *session);

/* A session with no socket, for requests that came over the connection of `parent`. NULL if there
 * are too many. */
struct session *session_spawn(const struct session *parent);

/* These take a struct session, and may free it. */
void session_run(void *context);
void session_on_event(evutil_socket_t fd, short events, void *context);

void session_set_timer(struct session *session, uint64_t milliseconds);
void session_clear_timer(struct session *session);

/* Goes on to `state`, with no timer. */
enum step session_enter(struct session *session, enum session_state state);

/* The same, with the time that a head has to arrive in. */
enum step session_enter_timed(struct session *session, enum session_state state);

/* Goes on once the records so far are written; if they cannot be, the connection fails. */
enum step session_enter_once_logged(struct session *session, enum session_state state);

/* The rules for its client. */
static inline const struct policy *session_policy(const struct session *session)
{
    return enforcer_policy(session->proxy->enforcer, session->who);
}

/* Whether it has asked for a tunnel, by CONNECT or SOCKS5, and has had no answer. */
static inline bool session_awaits_tunnel(const struct session *session)
{
    return (session->via == VIA_CONNECT || session->via == VIA_SOCKS5) && !session->in_tunnel;
}

/* Whether its client speaks HTTP/1.1, and so cannot be told of its origin's GOAWAY or refusal. */
static inline bool session_hides_h2(const struct session *session)
{
    return session->origin_speaks_h2 && session->client.fd >= 0;
}

void session_grant_tunnel(struct session *session);

/* Whether what `allowed` admits must first go through SESSION_PEEK. */
bool peek_is_needed(const struct session *session, const struct decision *allowed);

/* Logs a denial, explains it, and tells the client in the protocol that it speaks. */
enum step session_deny(struct session *session, const struct verdict *verdict);

/* Denies a client that left, or fell silent, before it named anything. */
enum step session_deny_silence(struct session *session);

/* An upstream failure: HTTP clients get a 502, and others a reset. */
enum step session_fail(struct session *session, const char *error);

/* Ends a connection that broke in mid-stream, with a reset on both sides. */
enum step session_abort(struct session *session, const char *error);

/* The steps. */
enum step transparent_identify(struct session *session);
enum step transparent_sniff(struct session *session);
enum step peek_step(struct session *session);
enum step explicit_greet(struct session *session);
enum step explicit_unwrap(struct session *session);
enum step tls_read_hello(struct session *session);
enum step request_read(struct session *session);
enum step admission_step(struct session *session);
enum step upstream_dial(struct session *session);
enum step inspect_begin(struct session *session);
enum step inspect_greet_client(struct session *session);
enum step inspect_secure_origin(struct session *session);
enum step inspect_greet_origin(struct session *session);
enum step relay_step(struct session *session);
enum step exchange_step(struct session *session);
enum step linger_step(struct session *session);

/*
 * The client's connection. Ingress reads from it until the client has said what it wants, and
 * returns that. It decides nothing but that the bytes make no sense, and logs nothing.
 *
 *     captured:  CAPTURED ─┬─ an address or tcp rule (after PEEK, if names on its port have limits)
 *                          └─ SNIFF ─┬─ HELLO
 *                                    └─ HTTP
 *     explicit:  [UNWRAP] ─ GREET ─┬─ HTTP
 *                                  └─ SOCKS_GREETING ─ [SOCKS_LOGIN] ─ SOCKS_REQUEST
 *
 * What comes through a tunnel is read in HELLO, HTTP or PEEK. An inspected client goes on to
 * DECRYPT.
 */
#pragma once

#include "proxy/auth/identity.h"
#include "proxy/io/stream.h"
#include "proxy/tls/keys.h"
#include "proxy/wire/hello.h"

enum {
    HEAD_TIMEOUT_MS = 30000 /* for a hello, a head or a handshake to arrive in */
};

enum listener_kind {
    LISTENER_TRANSPARENT, /* redirected by the kernel */
    LISTENER_EXPLICIT,    /* CONNECT, absolute-form HTTP and SOCKS5 */
};

enum via {
    VIA_TRANSPARENT,
    VIA_CONNECT,
    VIA_HTTP,
    VIA_SOCKS5,
};

enum downstream_state {
    DOWNSTREAM_CAPTURED,
    DOWNSTREAM_SNIFF,
    DOWNSTREAM_PEEK,
    DOWNSTREAM_HELLO,
    DOWNSTREAM_HTTP,
    DOWNSTREAM_DECRYPT,
    DOWNSTREAM_GREET,
    DOWNSTREAM_UNWRAP,
    DOWNSTREAM_SOCKS_GREETING,
    DOWNSTREAM_SOCKS_LOGIN,
    DOWNSTREAM_SOCKS_REQUEST,
};

/* The bit-fields help to keep an idle connection within 1 KiB. */
struct downstream {
    struct enforcer *enforcer;
    struct tls_keys *keys;
    struct identities *identities;

    struct stream stream; /* with no socket, for a stream of HTTP/2 */
    struct event timer;   /* sets `has_expired`, and wakes the stream's owner */
    size_t head_scanned;  /* of an HTTP head; or the length of a SOCKS5 login being checked */
    struct hello_reader hello;

    /* What it wants. */
    struct host host;
    uint16_t port;
    struct endpoint destination; /* where a captured client meant to connect */

    /* Who it is. */
    struct address source;
    struct identity *identity; /* NULL until it shows a token */
    struct inquiry *program;   /* NULL without a trace */
    int socket;                /* borrowed: its own, or its HTTP/2 connection's */

    enum downstream_state state : 5;
    enum via via : 3;
    enum protocol protocol : 8; /* what it speaks, as far as that is checked */
    uint8_t replays;            /* of the request in hand */
    bool has_expired : 1;
    bool in_tunnel : 1;        /* `host` and `port` are fixed, by a CONNECT or by inspection */
    bool is_inspected : 1;     /* its TLS ends here */
    bool is_approved : 1;      /* by a person, for `host` and `port` */
    bool expects_trailers : 1; /* after the counted body of its HTTP/2 stream */
};

enum ingress {
    INGRESS_AGAIN,  /* it has moved on; call again */
    INGRESS_MORE,   /* wait for the socket or the timer */
    INGRESS_TARGET, /* it wants `host` and `port`, and speaks `protocol` */
    INGRESS_DENIED, /* for details.verdict */
    INGRESS_HTTP,   /* HTTP/1.1 comes next; see http.h */
    INGRESS_H2,
    INGRESS_LOGIN,  /* check details.token, and if it passes call downstream_accept_login */
    INGRESS_SILENT, /* it left, or fell silent, before it named anything */
    INGRESS_IDLE,   /* between requests */
    INGRESS_LEFT,   /* with nothing to log */
    INGRESS_FAILED, /* for details.error */
};

/* What goes with a result. It need not be initialised. */
struct ingress_details {
    struct verdict verdict; /* it may point to the next two */
    struct error error;
    struct host host;
    struct cursor token;
};

/* The first three members must be set, and the rest zeroed. Takes `fd` or -1, even if it fails. */
bool downstream_open(struct downstream *client, struct poller *poller, int fd,
                     const struct address *source, void (*wake)(void *), void *owner);
void downstream_close(struct downstream *client);

/* For one that was just accepted. False if the kernel does not say where it was going. */
bool downstream_begin(struct downstream *client, enum listener_kind kind);

/* For a stream of the HTTP/2 connection `parent`, whose target it has. */
void downstream_inherit(struct downstream *client, const struct downstream *parent);

enum ingress downstream_read(struct downstream *client, struct ingress_details *details);
void downstream_accept_login(struct downstream *client);

/* Answers its hello with a certificate of ours. After INGRESS_AGAIN, downstream_read goes on. */
enum ingress downstream_inspect(struct downstream *client, struct ingress_details *details);

void downstream_set_timer(struct downstream *client, uint64_t milliseconds);
void downstream_clear_timer(struct downstream *client);

/* NULL until it shows a token. */
static inline const struct client *downstream_who(const struct downstream *client)
{
    return client->identity ? &client->identity->client : NULL;
}

/* Its address, if clients are told apart by that and not by tokens; else NULL. */
static inline const struct address *downstream_source(const struct downstream *client)
{
    return client->enforcer->names_clients && !client->identities->are_needed ? &client->source
                                                                              : NULL;
}

/* Why its token does not count, or NULL. Expiry stops what is new, and lets the rest finish. */
const char *downstream_token_fault(const struct downstream *client, bool is_new);

/* The client and its target, as enforcer_decide takes them. */
struct attempt downstream_attempt(const struct downstream *client, enum attempt_kind kind,
                                  bool is_new);

/* Whether it has asked for a tunnel, by CONNECT or SOCKS5, and has had no answer. */
static inline bool downstream_awaits_tunnel(const struct downstream *client)
{
    return (client->via == VIA_CONNECT || client->via == VIA_SOCKS5) && !client->in_tunnel;
}

void downstream_grant_tunnel(struct downstream *client);

/*
 * If it awaits a tunnel whose contents must be checked before anything is dialled, grants that and
 * returns true. downstream_read then goes on.
 */
bool downstream_enter_tunnel(struct downstream *client, const struct decision *allowed,
                             bool has_addresses);

/* What a client is told of a denial or a failure. */
struct reply {
    enum reason reason; /* of a denial; REASON_NONE if the origin could not be reached */
    const char *message;
    bool is_to_head;    /* it answers a HEAD request, so it has no body */
    bool is_mid_stream; /* the origin's own bytes have begun to reach the client */
};

/* Queues it in the client's protocol, or resets the connection if that has no way to say no. */
void downstream_reply(struct downstream *client, const struct reply *reply);
void downstream_reset(struct downstream *client);

/* Sends what is queued, and a FIN. True once it may be closed. */
bool downstream_linger(struct downstream *client);

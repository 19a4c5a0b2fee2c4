/* The sockets that the supervisor sent, and accepting connections on them. */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>

#include "base/address.h"
#include "base/channel.h"
#include "base/error.h"

struct gate;

/* Puts the resolver, the proxy and the log of dropped packets to work on them. */
bool listeners_add(struct gate *gate, struct message *message, struct error *error);
bool listeners_start(struct gate *gate, struct error *error);
void listeners_accept_queued(struct gate *gate);
void listeners_stop(struct gate *gate);

/* Accepts on one socket, and rests while there are no descriptors for connections. */
struct acceptor {
    void (*take)(struct acceptor *acceptor, int fd, const struct address *client);
    struct event readable;
    struct event rested;
    bool ignores_handshakes;
};

bool acceptor_start(struct acceptor *acceptor, struct event_base *base, int fd);
void acceptor_stop(struct acceptor *acceptor);

/*
 * Closing a listener resets what is queued on it, and what is in mid-handshake. So first have new
 * SYNs dropped: their retries will find another listener on the port.
 */
void acceptor_ignore_handshakes(struct acceptor *acceptor);

/* Takes all that is queued, and ends the listening, for everyone who holds the socket. */
void acceptor_close(struct acceptor *acceptor);

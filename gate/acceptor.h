/* Accepts connections on a listening socket, and rests while there are no descriptors for them. */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>

#include "base/address.h"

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

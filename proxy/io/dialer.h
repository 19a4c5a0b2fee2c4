/*
 * Connects to the first of several addresses that answers (Happy Eyeballs, RFC 8305): families take
 * turns, and each attempt gets a head start before the next begins beside it.
 */
#pragma once

#include "base/address.h"
#include "proxy/io/stream.h"

enum dial {
    DIAL_PENDING,
    DIAL_CONNECTED,
    DIAL_FAILED,
};

/*
 * Sends nothing until the first dialer_step. `preferred`, if it is among `addresses`, goes first.
 * `wake` is called whenever a step is due, and becomes the connected stream's too.
 */
struct dialer *dialer_new(struct poller *poller, const struct address *addresses, size_t count,
                          const struct address *preferred, uint16_t port, void (*wake)(void *),
                          void *owner);
void dialer_free(struct dialer *dialer);

/* Promises a write as soon as it connects, which the handshake's last ACK can then go with. */
void dialer_speak_first(struct dialer *dialer);

/*
 * DIAL_CONNECTED gives the caller a malloc'd stream, and DIAL_FAILED sets errno. Either way
 * `address` is the one that it concerns.
 */
enum dial dialer_step(struct dialer *dialer, struct stream **stream, struct address *address);

/*
 * A client that speaks HTTP/2. Each of its streams is handed, as HTTP/1.1, to a connection of its
 * own with no socket, whose owner checks, logs and forwards the request like any other. That
 * connection is then kept, with its origin, for a later stream.
 */
#pragma once

#include "proxy/h2/stream.h"

/* NULL if there is no memory. */
struct h2_client *h2_client_new(struct downstream *connection,
                                const struct h2_callbacks *callbacks);

/* Call it whenever the connection's owner is woken. False once it is over. */
bool h2_client_step(struct h2_client *client);

/* Takes no more streams, and ends once those that it has are done. */
void h2_client_wind_down(struct h2_client *client);

/* Ends the connections of its streams too. */
void h2_client_free(struct h2_client *client);

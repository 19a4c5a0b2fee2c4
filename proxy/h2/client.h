/*
 * A client that speaks HTTP/2. Each of its streams is handed, as HTTP/1.1, to a session of its own,
 * which checks, logs and forwards it like any other. That session is then kept, with its origin,
 * for a later stream.
 */
#pragma once

#include "proxy/session.h"

enum step h2_client_begin(struct session *session);
enum step h2_client_step(struct session *session);

/* Takes no more streams, and ends once those that it has are done. */
void h2_client_wind_down(struct h2_client *client);

/* Ends the sessions of its streams too. */
void h2_client_free(struct h2_client *client);

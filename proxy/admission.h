/* A session's way to one origin: its verdict, its records and its end. */
#pragma once

#include "proxy/session.h"

/* Logs a denied connection, and the HTTP request that asked for it, if one did. */
void admission_record_denial(struct session *session, const struct verdict *verdict);

/* Closes the origin and logs that, if an upstream connection is open. `error` may be NULL. */
void upstream_close(struct session *session, const char *error);

/* The same for a session that is being freed in any state: a lookup under way is logged too. */
void upstream_abandon(struct session *session);

/* Whether today's policy still allows a connected upstream connection. If not, it has been cut. */
bool upstream_holds(struct session *session);

/* The origin's meter has run out. That cuts the connection, except in observe mode. */
enum step upstream_overdraw(struct session *session);

/* The origin's stream now leads to the origin itself. */
enum step upstream_arrive(struct session *session);

/* What a session writes in the log, and counts. */
#pragma once

#include "proxy/session.h"

/* An allowed connection, with the request that asked for it, if one did. It sets `conn`. */
void record_opening(struct session *session, const struct verdict *verdict,
                    const struct answer *answer);

void record_request(struct session *session, const struct verdict *verdict);
void record_refusal(struct session *session, const struct verdict *verdict);
void record_closing(struct session *session, const char *error);

/* A verdict on a connection that is open already. */
void record_second_thought(struct session *session, const struct verdict *verdict);

/* The `connect` record may come much later, or be a denial that is folded away. */
void record_lookup(struct session *session, const struct host *host);

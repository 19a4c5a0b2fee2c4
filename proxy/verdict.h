/* Whether a session may go on, by today's policy. Nothing here is kept from one call to the next.
 */
#pragma once

#include "proxy/session.h"

/* On its client, its host, port and protocol, and the request in hand if that has yet to be sent.
 */
struct verdict verdict_reach(struct session *session);

bool verdict_needs_decryption(const struct session *session, const struct decision *decision);

struct meter verdict_meter(const struct session *session, const struct decision *decision);

/* Refuses what plainly cannot fit in its upload budget, before any of it is sent. */
void verdict_check_budget(const struct session *session, struct verdict *verdict);

struct owner {
    struct host host;
    bool is_certain;
    char words[sizeof(struct hostname) + 128]; /* the verdict may point here */
};

/*
 * ADMISSION_ALLOWED unless an address rule could lift the limits on a name, which goes in `owner`.
 * `waiter` is as for enforcer_find_restricted.
 */
enum admission verdict_check_owner(struct session *session, struct verdict *verdict,
                                   struct waiter *waiter, struct owner *owner);

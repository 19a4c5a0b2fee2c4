/* Who a session's client is, where clients need tokens, and how many connections each may hold. */
#pragma once

#include "proxy/session.h"
#include "proxy/wire/http_head.h"

/*
 * These give the session the identity that a token proves. If they return false, they have filled
 * in all of `denial` but its target. Where no tokens are needed, anything passes.
 */
bool identity_establish(struct session *session, struct cursor token, struct verdict *verdict);
bool identity_establish_http(struct session *session, const struct http_request *request,
                             struct verdict *verdict);

/* Gives `session` the identity of `parent`. False if that client has too many connections. */
bool identity_inherit(struct session *session, const struct session *parent);

/* Its address, if clients are told apart by that and not by tokens; else NULL. */
const struct address *identity_source(const struct session *session);

/* Why its token no longer counts, or NULL. Expiry stops what is `new`, and lets the rest finish. */
const char *identity_fault(const struct session *session, bool is_new);

void identity_drop(struct session *session);
void identities_free(struct identities *identities);

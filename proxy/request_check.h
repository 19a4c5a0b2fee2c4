/* The one check of a request against its host's rules, for plain HTTP and both versions in TLS. */
#pragma once

#include "proxy/auth/credentials.h"
#include "proxy/session.h"

/*
 * Narrows `verdict`, which allows the host, to the session's request. Under path rules, it also
 * puts the request's path in the normal form that was judged.
 */
void request_check(struct session *session, struct verdict *verdict);

/* The same for the trailers of a request that is under way. Some servers merge them into the head.
 */
void request_check_trailers(struct session *session, struct verdict *verdict);

struct credentials request_credentials(const struct session *session);

/* The resolver's UDP side. */
#pragma once

#include "enforce/enforcer.h"

/* Serves queries on `fd`, a bound, non-blocking socket that stays the caller's. NULL on failure. */
struct dns_udp *dns_udp_new(struct event_base *base, struct enforcer *enforcer, int fd);
void dns_udp_free(struct dns_udp *server);

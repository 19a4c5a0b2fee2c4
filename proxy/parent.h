/* The way to an origin through a parent proxy, once that has been dialled. */
#pragma once

#include "proxy/session.h"

/* What stands for the parent that the session's host is reached through now; 0 for none. */
uint64_t parent_route(const struct session *session, const struct decision *decision);

enum step parent_begin(struct session *session);
enum step parent_greet(struct session *session);
enum step parent_read_reply(struct session *session);

/* Appends our Proxy-Authorization field, if we have credentials. */
void parent_append_authorization(const struct session *session, struct buffer *head);

enum step parent_fail(struct session *session, unsigned status);

/* The way to an origin through a parent proxy, once that has been dialled. */
#pragma once

#include "proxy/session.h"
#include "proxy/wire/http_head.h"

/* What stands for the parent that the session's host is reached through now; 0 for none. */
uint64_t parent_id(const struct session *session, const struct verdict *verdict);

/* Whether a request can go by its whole URL. A parent would echo a TRACE, with our credentials. */
static inline bool parent_can_forward(const struct http_request *request)
{
    return !request->wants_websocket && !cursor_equals_caseless(request->method, "TRACE");
}

enum step parent_begin(struct session *session);
enum step parent_greet(struct session *session);
enum step parent_read_reply(struct session *session);

/* Appends our Proxy-Authorization field, if we have credentials. */
void parent_append_authorization(const struct session *session, struct buffer *head);

/* Whether the response to a forwarded request must be kept from the client. */
bool parent_answers_us(const struct session *session, const struct http_response *response);

enum step parent_fail(struct session *session, const struct http_response *response);

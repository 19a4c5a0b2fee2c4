/* A SOCKS5 client of the explicit proxy, up to the point where it has said where it is going. */
#pragma once

#include "proxy/session.h"

enum socks_reply {
    SOCKS_SUCCEEDED = 0,
    SOCKS_NOT_ALLOWED = 2,
    SOCKS_UNREACHABLE = 4,
    SOCKS_BAD_COMMAND = 7,
};

enum step socks_greet(struct session *session);
enum step socks_log_in(struct session *session);
enum step socks_read_request(struct session *session);

/* Before the request, every reply but success is a plain no. */
void socks_queue_reply(struct session *session, enum socks_reply reply);

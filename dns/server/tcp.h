/* The resolver's TCP side (RFC 7766). A connection's queries are answered one at a time, in order.
 */
#pragma once

#include "enforce/enforcer.h"

enum {
    DNS_TCP_CLIENTS_MAX = 128
};

struct dns_tcp {
    struct event_base *base;
    struct enforcer *enforcer;
    TAILQ_HEAD(, dns_tcp_client) clients; /* the longest idle first */
    size_t count;
};

void dns_tcp_init(struct dns_tcp *server, struct event_base *base, struct enforcer *enforcer);
void dns_tcp_free(struct dns_tcp *server);

/* Takes a non-blocking connection. If there are too many, the longest idle one makes way. */
void dns_tcp_accept(struct dns_tcp *server, int fd, const struct address *client_address);

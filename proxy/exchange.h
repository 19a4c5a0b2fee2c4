/* One HTTP/1.1 request and its response. A connection has one at a time. */
#pragma once

#include "proxy/auth/credentials.h"
#include "proxy/session.h"
#include "proxy/wire/http_head.h"

struct exchange {
    /* Its cursors point into the client's input, and are good until the exchange is under way. */
    struct http_request request;
    size_t head_length;
    struct buffer target;   /* holds the request's path, if that was rewritten */
    struct buffer trailers; /* are held until all have come, and have been checked */
    struct buffer copy;     /* of what the client has sent, while `may_replay` */
    bool may_replay;
    bool is_chunked;  /* on its way to the origin */
    bool was_refused; /* by an origin that did not process it */
    bool has_secret;
    bool is_head;
    bool is_under_way;
    bool is_reused; /* the origin's connection has carried a request before */
    bool was_continued;
    bool has_response; /* the final head has been passed on */
    size_t response_scanned;
    uint64_t received_before;
    struct http_response response;
};

struct exchange *exchange_new(void);
void exchange_free(struct exchange *exchange);

struct credentials exchange_credentials(const struct session *session);

/* One HTTP/1.1 request and its response. A client's connection has one at a time. */
#pragma once

#include "proxy/auth/credentials.h"
#include "proxy/ingress/http.h"
#include "proxy/response.h"
#include "proxy/upstream.h"

struct request {
    struct downstream *client;
    struct upstream_conn *upstream;
    struct pipes *pipes;

    /* Its cursors point into the client's input, and are good until the request is under way. */
    struct http_request head;
    size_t head_length;
    struct buffer target;   /* holds the path, if that was rewritten */
    struct buffer trailers; /* are held until all have come, and have been checked */
    struct buffer copy;     /* of what the client has sent, while `may_replay` */
    struct push *push;      /* NULL unless its commands were asked for */
    bool may_replay;
    bool is_chunked;  /* on its way to the origin */
    bool was_refused; /* by an origin that did not process it */
    bool has_secret;
    bool has_denied_trailers;
    bool is_head;
    bool is_under_way;
    bool has_response; /* the final head has been passed on */
    struct response reply;
};

/* For the client of `upstream`, which need not be open until request_step. NULL for no memory. */
struct request *request_new(const struct ingress_head *head, struct upstream_conn *upstream,
                            struct pipes *pipes);
void request_free(struct request *request);

/* Its head, or NULL if there is no request or that is under way. */
static inline const struct http_request *request_unsent(const struct request *request)
{
    return request && !request->is_under_way ? &request->head : NULL;
}

struct credentials request_credentials(const struct request *request);

/* Adds an unsent request to `attempt`. */
void request_describe(struct request *request, struct attempt *attempt);

enum request_result request_step(struct request *request, struct error *error);
struct verdict request_denial(struct request *request, struct findings *found);

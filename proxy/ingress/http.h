/* Waits for a whole HTTP request head, and works out the host and port that it is for. */
#pragma once

#include "proxy/ingress/downstream.h"
#include "proxy/wire/http_head.h"

struct ingress_head {
    struct http_request request; /* it points into the client's input */
    size_t length;               /* 0 if no whole head came, and `request` is not set */
    bool has_new_target;         /* it is for another host or port than the request before it */
};

/* INGRESS_HTTP for a head that parses; else AGAIN, MORE, IDLE, LEFT or DENIED. */
enum ingress ingress_read_head(struct downstream *client, struct ingress_head *head,
                               struct ingress_details *details);

/* INGRESS_TARGET or INGRESS_DENIED. A CONNECT is consumed, and its client then awaits a tunnel. */
enum ingress ingress_take_head(struct downstream *client, struct ingress_head *head,
                               struct ingress_details *details);

/* In place of that, for a head whose token failed: adds its target to `denial`. */
void ingress_refuse_head(struct downstream *client, struct ingress_head *head,
                         struct verdict *denial);

/* A fenced network namespace, as the supervisor holds it: by its sockets. */
#pragma once

#include "fwctl/net/ruleset.h"
#include "fwctl/net/sockets.h"

/* In a namespace of our own, every port is free, and nobody's `localhost:PORT` is one of these. */
enum {
    FENCE_DNS_PORT = 53,
    FENCE_TRANSPARENT_PORT = 1022,
    FENCE_PROXY_PORT = 1023
};

struct fence {
    struct ruleset ruleset;
    struct descriptors descriptors; /* for the gate */
    int netfilter;
    int route;
};

static inline struct fence fence_make(void)
{
    return (struct fence){.netfilter = -1, .route = -1};
}

/* Wires this process's network namespace, which is new and has only lo. */
bool fence_wire_sandbox(struct fence *fence, const struct policy *policy, struct error *error);

/* Sockets keep their namespace, so a fence that is made inside can be tended from outside. */
bool fence_send(const struct fence *fence, int channel, struct error *error);
bool fence_receive(struct fence *fence, int channel, struct error *error);

/* Adds "network" to an open JSON object: the interfaces and rules that the kernel reports. */
bool fence_describe(const struct fence *fence, struct buffer *json, struct error *error);

/* The rules stay. */
void fence_close(struct fence *fence);

/*
 * The inside half of a split fence, as the supervisor sees it. Root in the container can take its
 * place, so nothing that it says is believed, and no wait for it is unbounded.
 */
#pragma once

#include "fwctl/firewall/fence.h"

/* Its descriptors stay open until the process exits: closing one earlier could wait for ever, on a
 * lingering socket that the workload had queued there. */
struct inside {
    int connection;
    int dialer;          /* the channel for published ports */
    int devices;         /* /proc/PID/net/dev of the process that connected; -1 if it is hidden */
    pid_t pid;           /* of that process */
    int probe;           /* one of its IPv4 sockets, by which to ask of its interfaces; or -1 */
    bool is_linked;      /* to our own namespace, when that process last lived */
    uint64_t cookie;     /* of its network namespace */
    struct digest rules; /* the last that it took */
};

/* Takes SPLIT_HELLO from `inside->connection`, and vets it. The listeners go into `fence`. It may
 * block, so the caller sets an alarm. */
bool inside_receive(struct inside *inside, struct fence *fence, struct error *error);

/* Whether they are still fit for the gate. The sender may have kept them, and can change them. */
bool inside_check_listeners(const struct inside *inside, const struct descriptors *descriptors,
                            struct error *error);

/* Tells it which ports of its loopback lead to the gate, if that is news, and waits until they do.
 */
bool inside_send_rules(struct inside *inside, const struct policy *policy, struct error *error);

/* Fails if its namespace has an interface that could lead out. */
bool inside_check_interfaces(struct inside *inside, struct error *error);

/* Adds "network" to an open JSON object, if the host can see its interfaces: lo, and those that
 * could lead out. */
void inside_describe(const struct inside *inside, struct buffer *json);

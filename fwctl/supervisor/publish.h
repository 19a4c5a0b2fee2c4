/* network.publish: opens ports of a sandbox on the host's loopback, and nowhere else. */
#pragma once

#include "fwctl/firewall/fence.h"

/* Zeroed publishes nothing. */
struct publication {
    pid_t pid; /* of the process that carries the connections */
    struct ports ports;
};

/* A preset's login port that is taken is left out, so that two sandboxes can run one agent. */
bool publish_start(struct publication *publication, const struct policy *policy,
                   const struct fence *fence, struct error *error);
void publish_stop(const struct publication *publication);

/* network.publish: opens ports of a sandbox on the host's loopback, and nowhere else. */
#pragma once

#include "fwctl/net/fence.h"

/* `*pid` becomes the process that carries the connections, or stays 0 if no port is published. */
bool publish_start(const struct policy *policy, const struct fence *fence, pid_t *pid,
                   struct error *error);
void publish_stop(pid_t pid);

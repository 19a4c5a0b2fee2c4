/* Opens ports of a sandbox on the host's loopback, and nowhere else. */
#pragma once

#include <sys/types.h>

#include "policies/policy.h"

struct supervisor;

/* Zeroed publishes nothing. */
struct publication {
    struct ports ports;
    pid_t pids[PUBLISHED_PORTS_MAX]; /* that carry the connections: one for each request */
    size_t pid_count;
};

/* network.publish. A preset's login port that is taken is left out, so that two sandboxes can run
 * one agent. */
bool publish_start(struct supervisor *supervisor, struct error *error);

/* One more, with its record. It fills in the host's port. To ask again changes nothing. */
bool publish_add(struct supervisor *supervisor, struct port_mapping *mapping, struct error *error);

/* For a reload: false if `policy` allows a published port as one of the host's. */
bool publish_check_policy(const struct publication *publication, const struct policy *policy,
                          struct error *error);

bool publish_uses_host_port(const struct publication *publication, uint16_t port);

/* Adds `published`, the sandbox's ports, and in the same order `host_ports`. */
void publish_describe(const struct publication *publication, struct buffer *json);

void publish_stop(struct publication *publication);

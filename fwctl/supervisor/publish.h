/* Opens ports of a sandbox on the host's loopback, and nowhere else. */
#pragma once

#include <event2/event_struct.h>
#include <sys/types.h>

#include "policies/policy.h"

struct supervisor;

enum {
    LOGINS_MAX = 8
};

/* A port that is published for five minutes, for a browser to end a login at. */
struct login {
    struct publication *publication;
    pid_t pid;     /* of its forwarder; 0 in a free slot */
    uint16_t port; /* 0 once it takes no new connection */
    struct event timer;
};

/* Such a port, held on the host but not yet served. Zeroed is none. */
struct login_offer {
    uint16_t port;
    int fds[2];
    size_t fd_count; /* 0 if the port is published already */
};

/* Zeroed publishes nothing. */
struct publication {
    struct ports ports;
    pid_t pids[PUBLISHED_PORTS_MAX]; /* that carry the connections: one for each request */
    size_t pid_count;
    struct login logins[LOGINS_MAX]; /* their ports are among `ports` */
};

/* network.publish. A preset's login port that is taken is left out, so that two sandboxes can run
 * one agent. */
bool publish_start(struct supervisor *supervisor, struct error *error);

/*
 * One more, with its record. It fills in the host's port. To ask again changes nothing, but a
 * login's port then stays.
 */
bool publish_add(struct supervisor *supervisor, struct port_mapping *mapping, struct error *error);

/*
 * In two steps, so that the caller's record comes between them. A login's port that is published
 * already gets its five minutes anew, and any other stays as it is.
 */
bool publish_prepare_login(struct supervisor *supervisor, uint16_t port, struct login_offer *offer,
                           struct error *error);
bool publish_login(struct supervisor *supervisor, const struct login_offer *offer,
                   struct error *error);
void publish_close_offer(struct login_offer *offer);

/* For a reload: false if `policy` allows a published port as one of the host's. */
bool publish_check_policy(const struct publication *publication, const struct policy *policy,
                          struct error *error);

bool publish_uses_host_port(const struct publication *publication, uint16_t port);

/* Adds `published`, the sandbox's ports, and in the same order `host_ports`. */
void publish_describe(const struct publication *publication, struct buffer *json);

void publish_stop(struct publication *publication);

/* The gate's own state, shared by the files of this folder. */
#pragma once

#include "base/channel.h"
#include "dns/server/tcp.h"
#include "gate/drain.h"
#include "gate/gate.h"
#include "gate/listeners.h"
#include "gate/metrics.h"
#include "gate/nflog.h"
#include "proxy/proxy.h"

/* A descriptor that the supervisor sent, and what serves it. */
struct listener {
    struct gate *gate;
    enum gate_descriptor kind;
    int fd;
    bool is_running;
    union {
        struct acceptor acceptor;
        struct dns_udp *udp;
        struct nflog nflog;
        struct event owners;
    };
};

struct gate {
    struct event_base *base;
    int channel;
    struct gate_setup setup;
    struct policy *policy; /* NULL until it is configured */
    struct digest policy_hash;
    struct resolv_conf resolv_conf;
    struct enforcer enforcer;
    struct proxy proxy;
    struct dns_tcp dns_tcp;
    struct metrics metrics;
    struct drain drain;
    struct listener listeners[MESSAGE_FDS_MAX];
    size_t listener_count;
    bool is_serving;
    bool is_settling;
    bool is_stopping;
    bool should_drain;
};

/* Why new clients had better go to another replica, or NULL. */
static inline const char *gate_obstacle(const struct gate *gate)
{
    if (gate->drain.stage != DRAIN_NOT)
        return "draining";
    if (uploads_are_full(&gate->enforcer.shared->uploads))
        return "there is no room for another upload budget";
    if (audit_is_full(&gate->enforcer.log))
        return "the log is full";
    return audit_works(&gate->enforcer.log) ? NULL : "the log cannot be written";
}

static inline void gate_set_policy(struct gate *gate, struct policy *policy)
{
    gate->enforcer.policy = gate->policy = policy;
    audit_set_limit(&gate->enforcer.log,
                    limit_in_force(policy->limits.log, policy->limits.is_log_bound,
                                   gate->setup.default_log_limit));
}

/* control.c: carries out one message from the supervisor. Any failure ends the gate. */
bool control_handle(struct gate *gate, struct message *message, struct error *error);

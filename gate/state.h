/* The gate's own state, shared by the files of this folder. */
#pragma once

#include "base/channel.h"
#include "dns/server/tcp.h"
#include "gate/acceptor.h"
#include "gate/drain.h"
#include "gate/gate.h"
#include "gate/metrics.h"
#include "gate/nflog.h"
#include "proxy/proxy.h"

/* A descriptor that the supervisor sent, and what serves it. */
struct service {
    struct gate *gate;
    enum gate_descriptor kind;
    int fd;
    bool is_running;
    union {
        struct acceptor acceptor;
        struct dns_udp *udp;
        struct drops drops;
    };
};

struct gate {
    struct event_base *base;
    int channel;
    struct policy *policy;
    uint64_t default_log_limit;
    struct resolv_conf resolv_conf;
    struct checkpoint checkpoint;
    struct proxy proxy;
    struct dns_tcp dns_tcp;
    struct metrics metrics;
    struct leaving leaving;
    struct service services[MESSAGE_FDS_MAX];
    size_t service_count;
    bool shares_network; /* its listeners are where it dials */
    bool is_serving;
    bool is_stopping;
    bool should_drain;
};

/* Why new clients had better go to another replica, or NULL. */
static inline const char *gate_obstacle(const struct gate *gate)
{
    if (gate->leaving.stage != LEAVING_NOT)
        return "draining";
    if (uploads_are_full(&gate->checkpoint.ledger->uploads))
        return "there is no room for another upload budget";
    if (audit_is_full(&gate->checkpoint.log))
        return "the log is full";
    return audit_works(&gate->checkpoint.log) ? NULL : "the log cannot be written";
}

static inline void gate_set_policy(struct gate *gate, struct policy *policy)
{
    gate->checkpoint.policy = gate->policy = policy;
    audit_set_limit(&gate->checkpoint.log, policy->limits.log ?: gate->default_log_limit);
}

/* services.c */
bool services_add(struct gate *gate, struct message *message, struct error *error);
bool services_start(struct gate *gate, struct error *error);
void services_stop(struct gate *gate);

/* orders.c: carries out one message from the supervisor. Any failure ends the gate. */
bool orders_obey(struct gate *gate, struct message *message, struct error *error);

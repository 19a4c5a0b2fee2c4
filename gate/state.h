/* The gate's own state, shared by the files of this folder. */
#pragma once

#include "base/channel.h"
#include "dns/tcp.h"
#include "gate/acceptor.h"
#include "gate/drops.h"
#include "gate/gate.h"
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
    struct resolv_conf resolv_conf;
    struct checkpoint checkpoint;
    struct proxy proxy;
    struct dns_tcp dns_tcp;
    struct service services[MESSAGE_FDS_MAX];
    size_t service_count;
    bool shares_network; /* its listeners are where it dials */
    bool is_serving;
    bool is_stopping;
    bool should_drain;
};

/* services.c */
bool services_add(struct gate *gate, struct message *message, struct error *error);
bool services_start(struct gate *gate, struct error *error);
void services_stop(struct gate *gate);

/* orders.c: carries out one message from the supervisor. Any failure ends the gate. */
bool orders_obey(struct gate *gate, struct message *message, struct error *error);

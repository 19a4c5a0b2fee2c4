/*
 * Asks the real DNS servers. It is handed a name and a type, never a client's packet, so nothing
 * else that a client chose can leave.
 */
#pragma once

#include <event2/event.h>

#include "base/error.h"
#include "dns/resolv_conf.h"
#include "dns/wire.h"

enum {
    UPSTREAM_ADDRESSES_MAX = 32
};

enum lookup_status {
    LOOKUP_FOUND,   /* the name exists; it may have no record of this type */
    LOOKUP_NO_NAME, /* NXDOMAIN */
    LOOKUP_FAILED,
    LOOKUP_CANCELLED,
};

struct upstream_result {
    enum lookup_status status;
    struct address addresses[UPSTREAM_ADDRESSES_MAX];
    size_t count; /* of the type that was asked for */
    uint32_t ttl;
    struct cursor records; /* a record list of all but the addresses, valid until `done` returns */
};

/*
 * Must stay in place until `done` is called: once, and perhaps before upstream_ask returns. `done`
 * may call nothing in this file.
 */
struct upstream_query {
    uint16_t type; /* A, AAAA, MX, SRV or TXT */
    void (*done)(struct upstream_query *query, const struct upstream_result *result);
};

/*
 * `udp_size` is what its queries offer in EDNS. `shares_network` is whether the workload has
 * sockets beside ours.
 */
struct upstream *upstream_new(struct event_base *base, uint16_t udp_size, bool shares_network,
                              struct error *error);

/* These two cancel every query. */
void upstream_free(struct upstream *upstream);
void upstream_configure(struct upstream *upstream, const struct resolv_conf *conf);

void upstream_ask(struct upstream *upstream, const struct hostname *name,
                  struct upstream_query *query);

/* The rules that send a workload's traffic to the gate, and reject what the gate cannot carry. */
#pragma once

#include <net/if.h>

#include "fwctl/firewall/nft.h"
#include "policies/policy.h"

#define RULESET_TABLE "fwctl"

enum ruleset_kind {
    RULESET_ISLAND,    /* a namespace with only lo; the gate is in another */
    RULESET_NAMESPACE, /* one with interfaces of its own; the gate is in another */
    RULESET_SHARED,    /* the gate's own namespace */
    RULESET_INTERFACE, /* the guests behind one interface of the gate's namespace */
};

enum {
    RULESET_ADDRESSES_MAX = 16
};

/* It holds no pointers, since it travels between processes. */
struct ruleset {
    enum ruleset_kind kind;
    bool diverts;        /* RULESET_ISLAND: ports below `transparent_port` are captured by tproxy */
    bool has_containers; /* those on an engine's bridges are workloads too */
    char interface[IF_NAMESIZE]; /* empty but for RULESET_INTERFACE */
    unsigned interface_index;
    uid_t gate_uid;        /* RULESET_SHARED */
    uint16_t dns_udp_port; /* 0 rejects DNS instead of capturing it */
    uint16_t dns_tcp_port;
    uint16_t transparent_port;
    uint16_t log_group;
    uint16_t refusal_group; /* of an island, for connections to its own closed ports; or 0 */

    /* RULESET_INTERFACE: where guests find the explicit proxy. */
    uint16_t proxy_port;
    struct address proxy_addresses[RULESET_ADDRESSES_MAX];
    size_t proxy_address_count;
};

struct table_name {
    char text[sizeof(RULESET_TABLE "-") + IF_NAMESIZE];
};

struct table_name ruleset_table(const char *interface);

/* Adds the chains and their rules to a batch that has added the table. `policy` may be NULL. */
void ruleset_build(struct nft *nft, const struct ruleset *ruleset, const struct policy *policy);

/* Whether the rules take an interface of this name for a container engine's bridge. */
bool ruleset_is_bridge_name(const char *name);

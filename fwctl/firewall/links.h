/* Interfaces, addresses and routes. `route` is a NETLINK_ROUTE socket. */
#pragma once

#include <net/if.h>

#include "base/address.h"
#include "base/buffer.h"
#include "base/error.h"

enum {
    LOOPBACK_INDEX = 1,
    SANDBOX_ADDRESS_COUNT = 2
};

/* What links_wire_loopback gives a sandbox: RFC 7600's dummy address, and a unique local one. */
extern const struct address sandbox_addresses[SANDBOX_ADDRESS_COUNT];

struct link {
    unsigned index;
    unsigned master;   /* the bridge that it is a port of, or 0 */
    int far_namespace; /* the id of the one with its peer or its lower link, or -1 */
    bool is_up;
    char name[IF_NAMESIZE];
    char kind[32]; /* "bridge", "tun", "veth"; empty for hardware */
};

struct links {
    struct link *items;
    size_t count;
};

bool links_raise_loopback(int rtnl_fd, struct error *error);

/*
 * Makes a namespace whose only interface is lo look connected: it gets an address in each family
 * that is not a loopback one, which AI_ADDRCONFIG looks for, and default routes that end at lo.
 * With `loops`, what is sent there comes back in. IPv6 is skipped where the kernel has it off.
 */
bool links_wire_loopback(int rtnl_fd, bool loops, struct error *error);

/*
 * Chromium takes itself for offline unless a link other than lo has a carrier and an address. This
 * adds one whose far end is in the same namespace, with lo's IPv4 address and no route; or nothing,
 * if the kernel has no veth.
 */
void links_add_dead_end(int rtnl_fd);

/* Takes away whatever is there of what links_wire_loopback adds. */
void links_unwire_loopback(int rtnl_fd);

bool links_list(int rtnl_fd, struct links *links, struct error *error);
void links_free(struct links *links);

/* Not lo, nor one that a tunnel module puts, down, in every namespace, nor a bridge: its ports may.
 */
bool link_may_lead_out(const struct link *link);

/* Whether a link of our own namespace ends in that of `pid`; true if that cannot be told, and
 * `if_ended` if the process has ended. */
bool links_may_reach(pid_t pid, bool if_ended);

enum link_role {
    LINK_GONE,
    LINK_BRIDGE,
    LINK_PORT, /* as engines make them: a veth, named veth*, with no IPv4 address */
    LINK_OTHER,
};

/* Of a link in the namespace of `fd`, an IPv4 socket. It takes no privilege there, and the
 * caller must lack CAP_NET_ADMIN and CAP_SYS_MODULE, or an absent name would load a module. */
enum link_role links_ask_role(int fd, struct cursor name);

/* Appends a struct address for each address of one interface, or of all if `index` is 0. */
bool links_list_addresses(int rtnl_fd, unsigned index, struct buffer *addresses,
                          struct error *error);

bool links_has_default_route(int rtnl_fd, unsigned index, bool *found, struct error *error);

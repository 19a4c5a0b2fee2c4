/* Interfaces, addresses and routes. `route` is a NETLINK_ROUTE socket. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/list.h"

enum {
    LOOPBACK_INDEX = 1,
    SANDBOX_ADDRESS_COUNT = 2
};

/* What links_wire_loopback gives a sandbox: RFC 7600's dummy address, and a unique local one. */
extern const struct address sandbox_addresses[SANDBOX_ADDRESS_COUNT];

/*
 * Makes a namespace whose only interface is lo look connected: it gets an address in each family
 * that is not a loopback one, which AI_ADDRCONFIG looks for, and default routes that end at lo.
 * IPv6 is skipped where the kernel has it off.
 */
bool links_wire_loopback(int route, struct error *error);

/* Appends a struct address for each address of each interface. */
bool links_list_addresses(int route, struct buffer *addresses, struct error *error);

bool links_list_names(int route, struct strings *names, struct error *error);

/* Requests to the kernel over netlink. A socket stays with the network namespace that made it. */
#pragma once

#include <libmnl/libmnl.h>

#include "base/cursor.h"

enum {
    NETLINK_MESSAGE_MAX = 4096
};

/* Room to build one message in. */
struct netlink_message {
    _Alignas(struct nlmsghdr) char bytes[NETLINK_MESSAGE_MAX];
};

/* All of these set errno on failure. `groups` is a mask of the notifications to receive. */
int netlink_open(int protocol, unsigned groups);

/* Starts a request, and returns its header. `fixed` is the family's own header, which comes next.
 */
struct nlmsghdr *netlink_begin(struct netlink_message *message, uint16_t type, uint16_t flags,
                               const void *fixed, size_t fixed_size);

/* Sends a request, and waits for its end. `on_reply`, unless NULL, sees each reply on the way. */
bool netlink_request(int fd, struct nlmsghdr *request, mnl_cb_t on_reply, void *context);

/* The payload of an attribute of `header`, which has a fixed part of `fixed_size`; or empty. */
struct cursor netlink_attribute(const struct nlmsghdr *header, size_t fixed_size, uint16_t type);

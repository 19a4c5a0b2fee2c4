/* What a client asks to reach: a name or an address. */
#pragma once

#include "base/address.h"
#include "base/hostname.h"

struct host {
    bool is_address;
    struct address address;
    struct hostname name;
};

struct host_text {
    char text[HOSTNAME_MAX + sizeof("[]:65535")];
};

struct host host_from_address(const struct address *address);
struct host host_from_name(const struct hostname *name);

/* A name, or an address with no brackets. */
bool host_parse(struct cursor text, struct host *host);

bool host_equal(const struct host *a, const struct host *b);

/* "HOST:PORT", with IPv6 in brackets; for port 0, the bare host. */
struct host_text host_format(const struct host *host, uint16_t port);

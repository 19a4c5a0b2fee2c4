/* The address of a page that a workload wants opened. This does no I/O and allocates nothing. */
#pragma once

#include "base/error.h"
#include "base/hostname.h"

enum {
    BROWSER_USUAL_PORT = 443
};

struct browser_address {
    struct hostname host;
    uint16_t port;
    struct cursor path;     /* in the text, without query or fragment; it may be empty */
    uint16_t redirect_port; /* of a redirect_uri on the loopback, or 0 */
};

/*
 * Accepts only what every browser reads alike: "https://", a name in ASCII, perhaps a port, and
 * then RFC 3986's characters but for two that a shell acts on. No error quotes the text.
 */
bool browser_address_parse(struct cursor text, struct browser_address *address,
                           struct error *error);

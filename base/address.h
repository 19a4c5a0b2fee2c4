/*
 * IP addresses of either family. An IPv4 address is held in its IPv4-mapped form (::ffff:a.b.c.d),
 * so the two spellings of one address can never get different verdicts.
 */
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "base/cursor.h"

struct address {
    uint8_t bytes[16];
};

struct endpoint {
    struct address address;
    uint16_t port;
};

struct prefix {
    struct address address; /* the bits past `length` are zero */
    uint8_t length;         /* of all 128 bits: 10.0.0.0/8 has length 104 */
};

enum {
    ADDRESS_V4_PREFIX_LENGTH = 96
};

/* Initializers. */
/* clang-format off */
#define ADDRESS_V4(a, b, c, d) {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, a, b, c, d}}
#define ADDRESS_LOOPBACK_V4    ADDRESS_V4(127, 0, 0, 1)
#define ADDRESS_LOOPBACK_V6    {{[15] = 1}}
/* clang-format on */

/* Returned by value, so that it can be an argument: address_format(&address).text. */
struct address_text {
    char text[64];
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

bool address_is_v4(const struct address *address);
int address_family(const struct address *address);
bool address_equal(const struct address *a, const struct address *b);

/* To and from the 4 or 16 bytes of the wire. */
bool address_from_bytes(struct cursor bytes, struct address *address);
struct cursor address_bytes(const struct address *address);

/* Dotted-quad IPv4, or IPv6 with no brackets or zone. */
bool address_parse(struct cursor text, struct address *address);
struct address_text address_format(const struct address *address);

/* 1 to 65535. */
bool port_parse(struct cursor text, uint16_t *port);

/*
 * Splits "HOST", "HOST:PORT", "[HOST]" or "[HOST]:PORT"; an unbracketed IPv6 address is all host.
 * The host is not checked. With no port, `*port` is left alone, so set it to the default first.
 */
bool host_port_split(struct cursor text, struct cursor *host, uint16_t *port);

bool endpoint_parse(struct cursor text, uint16_t default_port, struct endpoint *endpoint);
struct address_text endpoint_format(const struct endpoint *endpoint);
bool endpoint_equal(const struct endpoint *a, const struct endpoint *b);
socklen_t endpoint_to_socket(const struct endpoint *endpoint, union socket_address *socket_address);
bool endpoint_from_socket(const struct sockaddr *socket_address, struct endpoint *endpoint);

/* The prefix of `length` bits that holds `address`. */
struct prefix prefix_make(const struct address *address, unsigned length);

/* "ADDRESS" or "ADDRESS/LENGTH". Bits past the length are cleared. */
bool prefix_parse(struct cursor text, struct prefix *prefix);
struct address_text prefix_format(const struct prefix *prefix);

/* An IPv6 prefix, even ::/0, holds no IPv4 address. */
bool prefix_contains(const struct prefix *prefix, const struct address *address);

/* The port that a socket is bound to, or 0. */
uint16_t socket_port(int fd);

/* Where the client of an accepted socket meant to connect. */
bool socket_destination(int fd, int family, struct endpoint *destination);

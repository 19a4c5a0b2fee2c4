#include "base/address.h"

#include <arpa/inet.h>
#include <endian.h>
#include <stdio.h>

/* After <netinet/in.h>, whose definitions it would otherwise repeat. */
#include <linux/netfilter_ipv4.h>

#include "base/macros.h"

enum {
    V4_OFFSET = ADDRESS_V4_PREFIX_LENGTH / 8,
    ALL_BITS = 128
};

static const struct address any_v4 = ADDRESS_V4(0, 0, 0, 0);

bool address_is_v4(const struct address *address)
{
    return memcmp(address->bytes, any_v4.bytes, V4_OFFSET) == 0;
}

int address_family(const struct address *address)
{
    return address_is_v4(address) ? AF_INET : AF_INET6;
}

bool address_equal(const struct address *a, const struct address *b)
{
    return memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

bool address_from_bytes(struct cursor bytes, struct address *address)
{
    if (bytes.length != 4 && bytes.length != 16)
        return false;
    *address = any_v4;
    memcpy(address->bytes + sizeof(address->bytes) - bytes.length, bytes.data, bytes.length);
    return true;
}

struct cursor address_bytes(const struct address *address)
{
    size_t offset = address_is_v4(address) ? V4_OFFSET : 0;

    return cursor_make(address->bytes + offset, sizeof(address->bytes) - offset);
}

bool address_parse(struct cursor text, struct address *address)
{
    char string[INET6_ADDRSTRLEN];

    *address = any_v4;
    return cursor_to_string(text, string, sizeof(string)) &&
           (inet_pton(AF_INET, string, address->bytes + V4_OFFSET) == 1 ||
            inet_pton(AF_INET6, string, address->bytes) == 1);
}

/* inet_ntop goes through sprintf, which is slow for something in every record. */
static void format_v4(const uint8_t bytes[4], char *text)
{
    for (size_t i = 0; i < 4; i++) {
        if (bytes[i] >= 100)
            *text++ = (char)('0' + bytes[i] / 100);
        if (bytes[i] >= 10)
            *text++ = (char)('0' + bytes[i] / 10 % 10);
        *text++ = (char)('0' + bytes[i] % 10);
        *text++ = i < 3 ? '.' : '\0';
    }
}

struct address_text address_format(const struct address *address)
{
    struct address_text result;

    if (address_is_v4(address))
        format_v4(address->bytes + V4_OFFSET, result.text);
    else
        inet_ntop(AF_INET6, address->bytes, result.text, sizeof(result.text));
    return result;
}

bool port_parse(struct cursor text, uint16_t *port)
{
    uint64_t value;

    if (!cursor_to_number(text, 10, UINT16_MAX, &value) || value == 0)
        return false;
    *port = (uint16_t)value;
    return true;
}

bool host_port_split(struct cursor text, struct cursor *host, uint16_t *port)
{
    struct cursor rest = text;

    if (cursor_skip_prefix(&rest, "["))
        return cursor_take_until(&rest, ']', host) && cursor_contains(*host, ':') &&
               (cursor_at_end(&rest) || (cursor_skip_prefix(&rest, ":") && port_parse(rest, port)));
    if (cursor_take_until(&rest, ':', host) && !cursor_contains(rest, ':'))
        return port_parse(rest, port);
    *host = text;
    return true;
}

bool endpoint_parse(struct cursor text, uint16_t default_port, struct endpoint *endpoint)
{
    struct cursor host;

    endpoint->port = default_port;
    return host_port_split(text, &host, &endpoint->port) && endpoint->port != 0 &&
           address_parse(host, &endpoint->address);
}

struct address_text endpoint_format(const struct endpoint *endpoint)
{
    bool v4 = address_is_v4(&endpoint->address);
    struct address_text result;

    snprintf(result.text, sizeof(result.text), "%s%.45s%s:%u", v4 ? "" : "[",
             address_format(&endpoint->address).text, v4 ? "" : "]", endpoint->port);
    return result;
}

bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port && address_equal(&a->address, &b->address);
}

socklen_t endpoint_to_socket(const struct endpoint *endpoint, union socket_address *socket_address)
{
    const uint8_t *bytes = address_bytes(&endpoint->address).data;

    memset(socket_address, 0, sizeof(*socket_address));
    if (address_is_v4(&endpoint->address)) {
        socket_address->v4.sin_family = AF_INET;
        socket_address->v4.sin_port = htons(endpoint->port);
        memcpy(&socket_address->v4.sin_addr, bytes, sizeof(struct in_addr));
        return sizeof(socket_address->v4);
    }
    socket_address->v6.sin6_family = AF_INET6;
    socket_address->v6.sin6_port = htons(endpoint->port);
    memcpy(&socket_address->v6.sin6_addr, bytes, sizeof(struct in6_addr));
    return sizeof(socket_address->v6);
}

bool endpoint_from_socket(const struct sockaddr *socket_address, struct endpoint *endpoint)
{
    const struct sockaddr_in *v4 = (const void *)socket_address;
    const struct sockaddr_in6 *v6 = (const void *)socket_address;

    switch (socket_address->sa_family) {
    case AF_INET:
        endpoint->port = ntohs(v4->sin_port);
        return address_from_bytes(cursor_make(&v4->sin_addr, 4), &endpoint->address);
    case AF_INET6:
        endpoint->port = ntohs(v6->sin6_port);
        return address_from_bytes(cursor_make(&v6->sin6_addr, 16), &endpoint->address);
    default:
        return false;
    }
}

struct prefix prefix_make(const struct address *address, unsigned length)
{
    struct prefix prefix = {.length = (uint8_t)length};

    memcpy(prefix.address.bytes, address->bytes, length / 8);
    if (length % 8 != 0)
        prefix.address.bytes[length / 8] = address->bytes[length / 8] & (0xff00 >> length % 8);
    return prefix;
}

bool prefix_parse(struct cursor text, struct prefix *prefix)
{
    struct cursor host = text;
    struct address address;
    uint64_t length = ALL_BITS;

    if (cursor_take_until(&text, '/', &host)) {
        unsigned implied = cursor_contains(host, ':') ? 0 : ADDRESS_V4_PREFIX_LENGTH;

        if (!cursor_to_number(text, 10, ALL_BITS - implied, &length))
            return false;
        length += implied;
    }
    if (!address_parse(host, &address))
        return false;
    *prefix = prefix_make(&address, (unsigned)length);
    return true;
}

struct address_text prefix_format(const struct prefix *prefix)
{
    struct address_text result = address_format(&prefix->address);
    size_t used = strlen(result.text);
    int implied = address_is_v4(&prefix->address) ? ADDRESS_V4_PREFIX_LENGTH : 0;

    if (prefix->length != ALL_BITS)
        snprintf(result.text + used, sizeof(result.text) - used, "/%d", prefix->length - implied);
    return result;
}

static unsigned count_common_bits(const struct address *a, const struct address *b)
{
    uint64_t x[2], y[2];

    memcpy(x, a->bytes, sizeof(x));
    memcpy(y, b->bytes, sizeof(y));
    for (unsigned i = 0; i < ARRAY_SIZE(x); i++)
        if (x[i] != y[i])
            return 64 * i + (unsigned)__builtin_clzll(be64toh(x[i] ^ y[i]));
    return ALL_BITS;
}

bool prefix_contains(const struct prefix *prefix, const struct address *address)
{
    return count_common_bits(&prefix->address, address) >= prefix->length &&
           address_is_v4(address) == address_is_v4(&prefix->address);
}

uint16_t socket_port(int fd)
{
    union socket_address local = {0};
    socklen_t size = sizeof(local);
    struct endpoint endpoint;

    return getsockname(fd, &local.any, &size) == 0 && endpoint_from_socket(&local.any, &endpoint)
               ? endpoint.port
               : 0;
}

/* IP6T_SO_ORIGINAL_DST has the same number. Without NAT, a socket's own address is the answer. */
bool socket_destination(int fd, int family, struct endpoint *destination)
{
    union socket_address original;
    socklen_t size = sizeof(original);

    return (getsockopt(fd, family == AF_INET ? SOL_IP : SOL_IPV6, SO_ORIGINAL_DST, &original,
                       &size) == 0 ||
            getsockname(fd, &original.any, &size) == 0) &&
           endpoint_from_socket(&original.any, destination);
}

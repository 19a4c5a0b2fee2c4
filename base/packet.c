#include "base/packet.h"

#include <stdio.h>

#include "base/macros.h"

static const struct {
    uint8_t number;
    bool has_ports;
    struct protocol_text name;
} protocols[] = {
    {IPPROTO_ICMP, false, {"icmp"}}, {IPPROTO_ICMPV6, false, {"icmpv6"}},
    {IPPROTO_TCP, true, {"tcp"}},    {IPPROTO_UDP, true, {"udp"}},
    {IPPROTO_SCTP, true, {"sctp"}},  {IPPROTO_UDPLITE, true, {"udplite"}},
};

static bool take_addresses(struct cursor *bytes, size_t size, struct packet *packet)
{
    struct cursor source, destination;

    return cursor_take(bytes, size, &source) && cursor_take(bytes, size, &destination) &&
           address_from_bytes(source, &packet->source) &&
           address_from_bytes(destination, &packet->destination.address);
}

/* RFC 791 §3.1. Leaves `bytes` at the next header, or empty if there is none to read. */
static bool take_v4(struct cursor *bytes, uint8_t first, struct packet *packet)
{
    size_t words = first & 0xf;
    uint16_t fragment;

    if (words < 5 || !cursor_skip(bytes, 5) || !cursor_take_u16(bytes, &fragment) ||
        !cursor_skip(bytes, 1) || !cursor_take_u8(bytes, &packet->protocol) ||
        !cursor_skip(bytes, 2) || !take_addresses(bytes, 4, packet))
        return false;
    cursor_take_up_to(bytes, fragment & 0x1fff ? SIZE_MAX : (words - 5) * 4);
    return true;
}

/* RFC 8200 §4.5. Only the first fragment holds the next header. */
static void take_v6_fragment(struct cursor *bytes, struct packet *packet)
{
    uint16_t offset;
    bool is_first = cursor_take_u8(bytes, &packet->protocol) && cursor_skip(bytes, 1) &&
                    cursor_take_u16(bytes, &offset) && offset >> 3 == 0;

    cursor_take_up_to(bytes, is_first ? sizeof(uint32_t) : SIZE_MAX);
}

/* RFC 8200 §3 and §4. */
static bool take_v6(struct cursor *bytes, struct packet *packet)
{
    uint8_t units;

    if (!cursor_skip(bytes, 5) || !cursor_take_u8(bytes, &packet->protocol) ||
        !cursor_skip(bytes, 1) || !take_addresses(bytes, 16, packet))
        return false;
    while ((packet->protocol == IPPROTO_HOPOPTS || packet->protocol == IPPROTO_ROUTING ||
            packet->protocol == IPPROTO_DSTOPTS) &&
           cursor_take_u8(bytes, &packet->protocol) && cursor_take_u8(bytes, &units))
        cursor_take_up_to(bytes, 6 + units * 8U);
    if (packet->protocol == IPPROTO_FRAGMENT)
        take_v6_fragment(bytes, packet);
    return true;
}

bool packet_parse(struct cursor bytes, struct packet *packet)
{
    uint8_t first;

    *packet = (struct packet){0};
    if (!cursor_take_u8(&bytes, &first) ||
        !(first >> 4 == 4 ? take_v4(&bytes, first, packet)
                          : first >> 4 == 6 && take_v6(&bytes, packet)))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(protocols); i++)
        if (protocols[i].number == packet->protocol && protocols[i].has_ports &&
            cursor_take_u16(&bytes, &packet->source_port))
            cursor_take_u16(&bytes, &packet->destination.port);
    return true;
}

struct protocol_text packet_protocol(const struct packet *packet)
{
    struct protocol_text result;

    for (size_t i = 0; i < ARRAY_SIZE(protocols); i++)
        if (protocols[i].number == packet->protocol)
            return protocols[i].name;
    snprintf(result.text, sizeof(result.text), "%u", packet->protocol);
    return result;
}

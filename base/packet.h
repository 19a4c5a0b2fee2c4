/* Reads the headers of an IP packet, to say in the log what was rejected. */
#pragma once

#include "base/address.h"

struct packet {
    uint8_t protocol;
    struct address source;
    uint16_t source_port;
    struct endpoint
        destination; /* port 0 if the protocol has none, or it is not in this fragment */
};

bool packet_parse(struct cursor bytes, struct packet *packet);

/* "udp", or the number for a protocol without a name here. */
struct protocol_text {
    char text[8];
};

struct protocol_text packet_protocol(const struct packet *packet);

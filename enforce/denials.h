/*
 * The distinct denials of a sandbox, in the words that people and agents read. It holds no
 * pointers: the gate fills it in memory that the supervisor shares. Zeroed is empty.
 */
#pragma once

#include "base/buffer.h"

enum {
    CLOSED_PORTS_MAX = 256,
    DENIALS_MAX = 1024,
    DENIAL_TEXT_MAX = 1024
};

struct denials {
    size_t count;
    uint64_t unlisted; /* denials that came once the list was full */
    uint64_t hashes[DENIALS_MAX];
    uint64_t times[DENIALS_MAX];
    char texts[DENIALS_MAX][DENIAL_TEXT_MAX];
};

/* The first ports of the sandbox's own loopback at which a connection found no listener. */
struct closed_ports {
    size_t count;
    uint16_t items[CLOSED_PORTS_MAX];
};

/* Counts a denial. True if it is new, and was listed. */
bool denials_add(struct denials *denials, struct cursor text);

/* These two trust nothing in the list, since the process that wrote it reads hostile input. */
size_t denials_count(const struct denials *denials);
void denials_get(const struct denials *denials, size_t index, struct buffer *text);

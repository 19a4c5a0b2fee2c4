/*
 * The distinct denials of a sandbox, in the words that people and agents read. It holds no
 * pointers: the gate fills it in memory that the supervisor shares. Zeroed is empty.
 */
#pragma once

#include "base/buffer.h"

enum {
    CLOSED_PORTS_MAX = 256,
    DENIAL_FEED_SIZE = 512,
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

/* One counted denial. */
struct denial_event {
    uint64_t exec; /* the command of `fwctl exec` that met it, or 0 */
    uint32_t pid;  /* 0 if its program is not known, and so neither is its command */
    uint16_t port;
    char host[256], reason[32], program[512], line[DENIAL_TEXT_MAX];
};

/* The latest ones, in a ring. The supervisor sets the flags, and the gate writes the rest. */
struct denial_feed {
    bool is_wanted;
    bool wants_programs; /* of every denial, as several commands may meet the same one */
    uint64_t count;
    struct denial_event events[DENIAL_FEED_SIZE];
};

void denial_feed_add(struct denial_feed *feed, const struct denial_event *event);

/* Event number `index`, with its strings ended. False if a later one has taken its place. */
bool denial_feed_get(const struct denial_feed *feed, uint64_t index, struct denial_event *event);

/* Counts a denial. True if it is new, and was listed. */
bool denials_add(struct denials *denials, struct cursor text);

/* These two trust nothing in the list, since the process that wrote it reads hostile input. */
size_t denials_count(const struct denials *denials);
void denials_get(const struct denials *denials, size_t index, struct buffer *text);

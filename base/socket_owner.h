/*
 * The gate asks a sandbox's init, over a channel, which program a socket belongs to. Each
 * message ends with the NUL of its text, so that more of them fit in the channel.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    OWNER_TEXT_MAX = 1024,
    OWNER_INTERVAL_MS = 1000,
};

struct owner_request {
    uint64_t serial;
    uint64_t destination; /* a hash */
    bool is_repeat;       /* of that destination, within the interval */
    int type;             /* SOCK_STREAM or SOCK_DGRAM */
    uint16_t port, peer_port;
    char line[OWNER_TEXT_MAX]; /* for the program's standard error; or empty */
};

/* It is sent once the line has been written. */
struct owner_reply {
    uint64_t serial;
    uint64_t exec; /* the command of `fwctl exec` in whose tree it is, or 0 */
    uint32_t pid;  /* in the sandbox; 0 if none was found */
    char program[OWNER_TEXT_MAX];
};

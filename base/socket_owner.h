/* The gate asks a sandbox's init, over a channel, which program a denied socket belongs to. */
#pragma once

#include <stdint.h>

enum {
    OWNER_TEXT_MAX = 1024
};

struct owner_request {
    uint64_t id;
    int type; /* SOCK_STREAM or SOCK_DGRAM */
    uint16_t port, peer_port;
    char line[OWNER_TEXT_MAX]; /* for the program's standard error; or empty */
};

/* It is sent once the line has been written. */
struct owner_reply {
    uint64_t id;
    uint32_t pid; /* in the sandbox; 0 if none was found */
    char program[OWNER_TEXT_MAX];
};

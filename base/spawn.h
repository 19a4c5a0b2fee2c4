/*
 * What a sandbox's init tells the gate of each program that starts, under process.trace. It goes
 * on the channel of socket_owner.h, so that it arrives ahead of any reply that names the program.
 */
#pragma once

#include <limits.h>
#include <stdint.h>

enum {
    SPAWN_COMMAND_MAX = 32 << 10, /* the bytes of arguments that a record shows, NULs included */
    SPAWN_OVERLAP = 16 << 10,     /* more is sent, so that a secret across the cut is seen whole */
};

struct spawn_head {
    uint64_t serial;     /* 0, which no reply has */
    uint64_t unrecorded; /* programs that init has had to pass over since its last message */
    uint64_t exec;
    uint32_t pid; /* 0 if the message is only for `unrecorded` */
    uint32_t parent;
    uint64_t is_truncated;
};

struct spawn_message {
    struct spawn_head head;
    /* The program, the working directory and the arguments, each ended by a NUL. */
    char strings[2 * PATH_MAX + SPAWN_COMMAND_MAX + SPAWN_OVERLAP + 1];
};

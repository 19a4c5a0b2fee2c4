/* A small process that removes what the supervisor made, should that be killed before it can. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/list.h"

/* Zeroed is not running. */
struct janitor {
    pid_t pid;
    int lifeline;
};

struct janitor_duties {
    struct strings leftovers;    /* files and empty folders, which need not exist; last first */
    int lock;                    /* a descriptor to keep until the sandbox is empty, or -1 */
    void (*then)(void *context); /* or NULL */
    void *context;
};

bool janitor_start(struct janitor *janitor, const struct janitor_duties *duties,
                   struct error *error);

/* Has it wait for the sandbox's init, before it does anything. */
void janitor_follow(const struct janitor *janitor, int pidfd);

/* Ends it, having removed nothing. */
void janitor_dismiss(struct janitor *janitor);

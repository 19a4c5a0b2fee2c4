/* Making the sandbox's namespaces, and saying why a host refuses them. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

enum {
    NAMESPACE_USER,
    NAMESPACE_MOUNT,
    NAMESPACE_COUNT = 7
};

extern const struct namespace_kind {
    const char *name; /* as in /proc/PID/ns */
    unsigned long flag;
} namespace_kinds[NAMESPACE_COUNT];

/*
 * Like fork, into a new namespace of every kind. The child raises no SIGCHLD, and only a wait with
 * __WALL sees it, so the caller's care of its other children cannot disturb it.
 */
pid_t namespaces_fork(int *pidfd, struct error *error);

/* In the child: maps the ids that it had outside to themselves. */
bool namespaces_map_ids(uid_t uid, gid_t gid, struct error *error);

/* Adds the cause and the remedy to an error in the child's set-up, if the host is the cause. */
void namespaces_advise(struct error *error);

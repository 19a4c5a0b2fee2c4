/* A transient systemd scope whose cgroup is delegated to us: the user's manager's, or root's. */
#pragma once

#include <limits.h>
#include <sys/types.h>
#include <sys/un.h>

#include "base/error.h"

struct scope {
    struct sockaddr_un manager;
    char slice[NAME_MAX + 1]; /* empty for the manager's default */
    char unit[NAME_MAX + 1];
    pid_t keeper; /* 0 unless it has been started */
};

/* Whether this user has a manager to ask. */
bool scope_find_manager(struct scope *scope);

/*
 * Picks the slice that keeps the scope nearest to the cgroup `own`, a path from the top of the
 * hierarchy. Returns the length of the part of that path that the scope will share.
 */
size_t scope_choose_slice(struct scope *scope, const char *own, uid_t uid);

/*
 * Starts NAME.scope with `init` in it, and a keeper: an idle process without which systemd would
 * remove the cgroup, and its counters, the moment that init exits.
 */
bool scope_start(struct scope *scope, const char *name, pid_t init, struct error *error);

/* Ends the keeper, which also dies with this process. systemd then removes the scope. */
void scope_release(struct scope *scope);

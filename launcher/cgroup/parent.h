/*
 * A parent for the sandbox's cgroup in v2. The caller's own cgroup seldom will do: but for the
 * root, one that holds processes cannot hand controllers to children. So the parent is the first
 * of:
 *
 *     a new scope, where systemd manages the tree;
 *     the nearest ancestor that holds no process and is ours to write;
 *     the caller's own, if fwctl is alone in it and so can step down into a child.
 *
 * The first two leave the caller's cgroup, and are not taken if that would leave a limit behind.
 * The exception is pids.max, which systemd sets on nearly every unit: it is carried along.
 */
#pragma once

#include "launcher/cgroup/files.h"
#include "launcher/cgroup/scope.h"

/* Zeroed is none. */
struct cgroup_parent {
    enum {
        PARENT_NONE,
        PARENT_SCOPE,
        PARENT_ANCESTOR,
        PARENT_OWN,
    } kind;
    struct cgroup_folder folder; /* until a scope starts, the ancestor that it must be under */
    unsigned required;
    unsigned controllers; /* those that its children get: the required, and pids if it has that */
    uint64_t pids_room;   /* what the cgroups that are left behind would still have allowed */
    struct scope scope;
};

/* It may move this process and its children, so call it before there are grandchildren. */
bool cgroup_parent_choose(struct cgroup_parent *parent, const struct cgroup_folder *own,
                          unsigned required, struct error *error);

/* Makes it ready for children. A scope takes `init` in as it starts. */
bool cgroup_parent_open(struct cgroup_parent *parent, const char *name, pid_t init,
                        struct error *error);

/* Once its children have been removed. */
void cgroup_parent_close(struct cgroup_parent *parent);

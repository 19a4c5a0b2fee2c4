/*
 * Keeps a live sandbox's covers in place. When a file is replaced from outside, as editors and git
 * do, the kernel drops the mount that was on it. The guard mounts it again, reports the gap, and
 * keeps private copies that the workload has not changed in step with the real files.
 */
#pragma once

#include "launcher/fs/view.h"

struct event_base;

struct guard_sandbox {
    struct view *view;
    int root;                            /* its root folder */
    int user_namespace, mount_namespace; /* these three are borrowed */
};

struct guard *guard_start(struct guard_sandbox sandbox, struct event_base *base,
                          struct error *error);

/* Once the sandbox is empty: reports the gaps that were not yet seen, and counts them all. */
uint64_t guard_finish(struct guard *guard);

void guard_free(struct guard *guard);

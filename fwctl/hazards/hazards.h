/* Set-ups under which a workload could undo a fence that `fwctl up` made. */
#pragma once

#include <sys/types.h>

#include "base/account.h"
#include "base/error.h"
#include "base/list.h"

/* Any number does, as long as the workload cannot take it. This one fits a rootless container. */
enum {
    DEFAULT_GATE_UID = 64990
};

struct hazard_scope {
    /* A process of the workload's, whose namespaces are examined; 0 if the workload shares ours. */
    pid_t pid;
    /* The network has no interface but lo, so NET_ADMIN and NET_RAW open nothing. */
    bool is_island;
    /* The uid that the rules exempt, or (uid_t)-1. */
    uid_t gate_uid;
    /* The fence's own processes, which are no hazard; 0 for none. Nor is the caller. */
    pid_t own[2];
    /* Whom the workload runs as, if it shares our files and that is known. */
    const struct account *user;
    /* Unless `user` is root, root's processes are then the container's set-up, and no hazard. */
    bool is_starting;
};

/*
 * Adds one line for each hazard: what it is, and how to remove it. `policy_inputs` are the files of
 * the policy in force, or NULL. False only for want of memory.
 */
bool hazards_find(const struct hazard_scope *scope, const struct strings *policy_inputs,
                  struct strings *lines);

/* Only those that lead out of a container with no network. */
bool hazards_find_exits(const struct hazard_scope *scope, struct strings *lines);

/*
 * Whether an unprivileged workload could change the file at `path`, or what that path leads to. If
 * so, `how` says by which way.
 */
bool hazards_can_write(const struct hazard_scope *scope, const char *path, struct error *how);

/* Whether `user` could read the file at `path`, or give itself the right to. */
bool hazards_can_read(const struct account *user, const char *path);

/* Adds a line, with whatever is not printable escaped. False for want of memory. */
bool hazards_add(struct strings *lines, const char *format, ...) PRINTF(2, 3);

/*
 * A live process in the network namespace `network` (a descriptor), other than the caller; or 0,
 * and then errno is 0 only if every process was looked at.
 */
pid_t hazards_find_member(int network);

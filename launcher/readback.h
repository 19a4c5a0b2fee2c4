/*
 * The boundaries in force, as the kernel reports them for init. The workload inherits each of them
 * and can undo none. Init is closed to inspection, so it opens the files itself and hands them out.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "launcher/namespaces.h"
#include "policies/policy.h"

enum {
    READBACK_STATUS,
    READBACK_MOUNTS,
    READBACK_LIMITS,
    READBACK_NAMESPACES,
    READBACK_FDS = READBACK_NAMESPACES + NAMESPACE_COUNT
};

/* In init. */
bool readback_open(int fds[READBACK_FDS], struct error *error);

/* In place, in the supervisor: the status and limits of `pid`, if they can be opened. */
void readback_open_in_place(pid_t pid, int fds[READBACK_FDS]);

/* One of the first three, as it is now; empty if it cannot be read. It works until init is reaped.
 */
struct cursor readback_read(const int fds[READBACK_FDS], size_t which, struct buffer *text);

/* Opens a member of "boundaries". With a guest, the host's kernel knows only of the monitor. */
void readback_open_object(struct buffer *json, const char *name, bool has_guest);

/* Adds "process" and "syscalls" to an open JSON object. */
void readback_describe(const int fds[READBACK_FDS], struct cursor status,
                       const struct process_policy *policy, struct buffer *json);

/* Adds "writable", from the text of /proc/PID/mountinfo; less the copies in changes/`kept`. */
void readback_writable_mounts(struct cursor mountinfo, const char *kept, struct buffer *json);

/* Adds "devices": the mounts that admit them, less those that every sandbox has. */
void readback_devices(struct cursor mountinfo, struct buffer *json);

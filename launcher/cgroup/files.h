/* Where a process's cgroups are mounted, and the small files in them. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

enum cgroup_controller {
    CGROUP_MEMORY,
    CGROUP_CPU,
    CGROUP_PIDS,
    CGROUP_CPUACCT, /* v1 only: every cgroup of v2 counts CPU time */
    CGROUP_CONTROLLERS
};

/* Sets of controllers are masks of these. */
#define CGROUP_BIT(controller) (1U << (controller))

extern const char *const cgroup_controller_names[CGROUP_CONTROLLERS];

struct cgroup_folder {
    bool is_v2;
    size_t mount_length; /* this much of the path is the mount point */
    char path[PATH_MAX];
};

/*
 * From the texts of /proc/PID/cgroup and /proc/self/mountinfo: the process's cgroup in the v1
 * hierarchy that has `controller`, or in v2 if none has it. False if no mount shows that cgroup.
 */
bool cgroup_locate(struct cursor membership, struct cursor mountinfo, const char *controller,
                   struct cgroup_folder *folder);

/* The same for a live process, or for this one if `pid` is 0. */
bool cgroup_find(pid_t pid, enum cgroup_controller controller, struct cgroup_folder *folder,
                 struct error *error);

/* To a child, or to the parent; false if the path would be too long, or leave the mount. */
bool cgroup_descend(struct cgroup_folder *folder, const char *name, struct error *error);
bool cgroup_ascend(struct cgroup_folder *folder);

/* access(2) on a file of the cgroup. */
bool cgroup_access(const struct cgroup_folder *folder, const char *file, int mode);

/*
 * Replaces `text` with a file's content and returns that, trimmed. It is empty if the file cannot
 * be read; unless that is because there is none, `text` has then failed.
 */
struct cursor cgroup_read(const struct cgroup_folder *folder, const char *file,
                          struct buffer *text);

/* The number after the word `key`, or the first word if that is NULL. False for "max". */
bool cgroup_read_number(const struct cgroup_folder *folder, const char *file, const char *key,
                        uint64_t *value);

/* The controllers that a file such as cgroup.controllers lists. */
unsigned cgroup_read_controllers(const struct cgroup_folder *folder, const char *file);

bool cgroup_write(const struct cgroup_folder *folder, const char *file, const char *text,
                  struct error *error);
bool cgroup_write_number(const struct cgroup_folder *folder, const char *file, uint64_t value,
                         struct error *error);

/* Makes the cgroup, unless it exists, and moves a process there. */
bool cgroup_enter(const struct cgroup_folder *folder, pid_t pid, struct error *error);

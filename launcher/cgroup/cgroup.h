/*
 * The sandbox's cgroups: one in v2, or one in each hierarchy of v1. The limits are set on
 * fwctl-ID, and the processes are in its child. That child is the top of their cgroup namespace, so
 * even a workload that mounts the hierarchy cannot reach the files that bound it.
 */
#pragma once

#include "launcher/cgroup/parent.h"
#include "policies/policy.h"

/* Zeroed is none. */
struct cgroup {
    char name[64];
    unsigned controllers;
    struct cgroup_folder folders[CGROUP_CONTROLLERS]; /* the same for those in one hierarchy */
    struct cgroup_parent parent;                      /* of those in v2 */
    struct strings made;
};

/*
 * Finds a place for the `required` controllers, and for pids and CPU accounting where they can be
 * had. The folders that cgroup_build will make are added to `leftovers`.
 */
bool cgroup_plan(struct cgroup *cgroup, const char *id, unsigned required,
                 struct strings *leftovers, struct error *error);

/* Makes them, sets memory, millicpus and pids, and moves `init` in. */
bool cgroup_build(struct cgroup *cgroup, const struct limits_policy *limits, pid_t init,
                  struct error *error);

/* Once they hold no process. It leaves `cgroup` as none. */
void cgroup_remove(struct cgroup *cgroup);

/* The folder that has a controller's limits, or NULL. */
const struct cgroup_folder *cgroup_folder(const struct cgroup *cgroup,
                                          enum cgroup_controller controller);

enum cgroup_reading {
    READING_MEMORY_LIMIT,
    READING_SWAP_LIMIT,     /* v2 only */
    READING_COMBINED_LIMIT, /* v1 only: memory and swap */
    READING_PIDS_LIMIT,
    READING_PEAK_MEMORY,
    READING_MEMORY_KILLS,
    READING_REFUSED_FORKS,
};

/* In the same units for v1 and v2. False if there is no such cgroup, or it has no such figure. */
bool cgroup_reading(const struct cgroup *cgroup, enum cgroup_reading reading, uint64_t *value);
bool cgroup_read_cpu_ms(const struct cgroup *cgroup, uint64_t *value);
bool cgroup_read_bytes_written(const struct cgroup *cgroup, uint64_t *value);
bool cgroup_read_millicpus(const struct cgroup_folder *folder, uint64_t *value);

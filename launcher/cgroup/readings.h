/* What the kernel says of the sandbox's cgroups, in the same units for v1 and v2. */
#pragma once

#include "launcher/cgroup/cgroup.h"

enum cgroup_reading {
    READING_MEMORY_LIMIT,
    READING_SWAP_LIMIT,     /* v2 only */
    READING_COMBINED_LIMIT, /* v1 only: memory and swap */
    READING_PIDS_LIMIT,
    READING_PEAK_MEMORY,
    READING_MEMORY_KILLS,
    READING_REFUSED_FORKS,
};

/* Each of these is false if the sandbox has no such cgroup, or that has no such figure. */
bool cgroup_reading(const struct cgroup *cgroup, enum cgroup_reading reading, uint64_t *value);
bool cgroup_read_cpu_ms(const struct cgroup *cgroup, uint64_t *value);
bool cgroup_read_bytes_written(const struct cgroup *cgroup, uint64_t *value);
bool cgroup_read_millicpus(const struct cgroup_folder *folder, uint64_t *value);

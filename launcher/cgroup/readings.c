#include "launcher/cgroup/readings.h"

static const struct {
    const char *v1_file, *v2_file, *key;
    enum cgroup_controller controller;
    bool is_event; /* v1 counts these only where the process is */
} readings[] = {
    [READING_MEMORY_LIMIT] = {"memory.limit_in_bytes", "memory.max", NULL, CGROUP_MEMORY, false},
    [READING_SWAP_LIMIT] = {NULL, "memory.swap.max", NULL, CGROUP_MEMORY, false},
    [READING_COMBINED_LIMIT] = {"memory.memsw.limit_in_bytes", NULL, NULL, CGROUP_MEMORY, false},
    [READING_PIDS_LIMIT] = {"pids.max", "pids.max", NULL, CGROUP_PIDS, false},
    [READING_PEAK_MEMORY] = {"memory.max_usage_in_bytes", "memory.peak", NULL, CGROUP_MEMORY,
                             false},
    [READING_MEMORY_KILLS] = {"memory.oom_control", "memory.events", "oom_kill", CGROUP_MEMORY,
                              true},
    [READING_REFUSED_FORKS] = {"pids.events", "pids.events", "max", CGROUP_PIDS, true},
};

bool cgroup_reading(const struct cgroup *cgroup, enum cgroup_reading reading, uint64_t *value)
{
    const struct cgroup_folder *limited = cgroup_folder(cgroup, readings[reading].controller);
    struct cgroup_folder folder;
    struct error ignored;
    const char *file;

    if (!limited)
        return false;
    folder = *limited;
    file = folder.is_v2 ? readings[reading].v2_file : readings[reading].v1_file;
    if (!folder.is_v2 && readings[reading].is_event && !cgroup_descend_to_leaf(&folder, &ignored))
        return false;
    return file && cgroup_read_number(&folder, file, readings[reading].key, value);
}

static const struct cgroup_folder *v2_folder(const struct cgroup *cgroup)
{
    for (unsigned i = 0; i < CGROUP_CONTROLLERS; i++)
        if (cgroup_folder(cgroup, i) && cgroup->folders[i].is_v2)
            return &cgroup->folders[i];
    return NULL;
}

bool cgroup_read_cpu_ms(const struct cgroup *cgroup, uint64_t *value)
{
    const struct cgroup_folder *v1 = cgroup_folder(cgroup, CGROUP_CPUACCT), *v2 = v2_folder(cgroup);

    if (v2 && cgroup_read_number(v2, "cpu.stat", "usage_usec", value))
        *value /= 1000;
    else if (v1 && cgroup_read_number(v1, "cpuacct.usage", NULL, value))
        *value /= 1000000;
    else
        return false;
    return true;
}

/* The busiest device, since a write to a stacked one, such as LVM's, shows on each layer. */
bool cgroup_read_bytes_written(const struct cgroup *cgroup, uint64_t *value)
{
    const struct cgroup_folder *folder = v2_folder(cgroup);
    AUTO_BUFFER struct buffer text = {0};
    struct cursor words, word;
    uint64_t bytes;

    if (!folder)
        return false;
    *value = 0;
    words = cgroup_read(folder, "io.stat", &text);
    while (cursor_take_word(&words, &word))
        if (cursor_skip_prefix(&word, "wbytes=") && cursor_to_number(word, 10, UINT64_MAX, &bytes))
            *value = MAX(*value, bytes);
    return *value > 0;
}

bool cgroup_read_millicpus(const struct cgroup_folder *folder, uint64_t *value)
{
    AUTO_BUFFER struct buffer text = {0};
    uint64_t quota, period;
    struct cursor rest = cgroup_read(folder, folder->is_v2 ? "cpu.max" : "cpu.cfs_quota_us", &text);
    struct cursor word;

    if (!cursor_take_word(&rest, &word) || !cursor_to_number(word, 10, UINT64_MAX / 1000, &quota))
        return false;
    if (!folder->is_v2)
        rest = cgroup_read(folder, "cpu.cfs_period_us", &text);
    if (!cursor_to_number(cursor_trim(rest), 10, UINT64_MAX, &period) || period == 0)
        return false;
    *value = quota * 1000 / period;
    return true;
}

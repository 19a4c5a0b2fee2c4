#include "launcher/cgroup/cgroup.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

/* The child that holds the processes. */
#define LEAF "sandbox"

enum {
    PERIOD_MICROSECONDS = 100000,
    PIDS_MOST = 4 << 20, /* the kernel's PID_MAX_LIMIT */
};

const struct cgroup_folder *cgroup_folder(const struct cgroup *cgroup,
                                          enum cgroup_controller controller)
{
    return cgroup->controllers & CGROUP_BIT(controller) ? &cgroup->folders[controller] : NULL;
}

static bool plan_v1(struct cgroup *cgroup, enum cgroup_controller controller, struct error *error)
{
    struct cgroup_folder *folder = &cgroup->folders[controller];

    if (!cgroup_access(folder, ".", W_OK))
        return error_errno(error, "cannot write %s", folder->path);
    if (!cgroup_descend(folder, cgroup->name, error))
        return false;
    cgroup->controllers |= CGROUP_BIT(controller);
    return true;
}

static bool add_leftovers(struct cgroup_folder folder, struct strings *leftovers,
                          struct error *error)
{
    if (strings_contain(leftovers, folder.path))
        return true;
    if (!strings_add(leftovers, folder.path))
        return error_no_memory(error);
    return cgroup_descend(&folder, LEAF, error) &&
           (strings_add(leftovers, folder.path) || error_no_memory(error));
}

static bool place_v2(struct cgroup *cgroup, struct error *error)
{
    for (unsigned i = 0; i < CGROUP_CONTROLLERS; i++) {
        if (!(cgroup->parent.controllers & CGROUP_BIT(i)))
            continue;
        cgroup->folders[i] = cgroup->parent.folder;
        if (!cgroup_descend(&cgroup->folders[i], cgroup->name, error))
            return false;
        cgroup->controllers |= CGROUP_BIT(i);
    }
    return true;
}

bool cgroup_plan(struct cgroup *cgroup, const char *id, unsigned required,
                 struct strings *leftovers, struct error *error)
{
    unsigned wanted = required | CGROUP_BIT(CGROUP_PIDS), in_v2 = 0;

    if (required != CGROUP_BIT(CGROUP_PIDS))
        wanted |= CGROUP_BIT(CGROUP_CPUACCT);
    snprintf(cgroup->name, sizeof(cgroup->name), "fwctl-%s", id);
    for (unsigned i = 0; i < CGROUP_CONTROLLERS; i++) {
        struct cgroup_folder *own = &cgroup->folders[i];
        bool found = wanted & CGROUP_BIT(i) && cgroup_find(0, i, own, error);

        if (found && own->is_v2)
            in_v2 |= required & CGROUP_BIT(i);
        else if (!(found && plan_v1(cgroup, i, error)) && required & CGROUP_BIT(i))
            return false;
    }
    if (in_v2 && !(cgroup_parent_choose(&cgroup->parent, &cgroup->folders[__builtin_ctz(in_v2)],
                                        in_v2, error) &&
                   place_v2(cgroup, error)))
        return false;
    /* A scope has no folder yet, and systemd removes it with all that is in it. */
    for (unsigned i = 0; i < CGROUP_CONTROLLERS; i++)
        if (cgroup_folder(cgroup, i) && !add_leftovers(cgroup->folders[i], leftovers, error))
            return false;
    return true;
}

/* v1 bounds the sum of memory and swap. v2 bounds them apart, so there the sandbox gets no swap. */
static bool set_memory(const struct cgroup_folder *folder, uint64_t bytes, struct error *error)
{
    const char *swap = folder->is_v2 ? "memory.swap.max" : "memory.memsw.limit_in_bytes";
    struct sysinfo system;

    if (!cgroup_write_number(folder, folder->is_v2 ? "memory.max" : "memory.limit_in_bytes", bytes,
                             error))
        return false;
    if (cgroup_access(folder, swap, F_OK))
        return cgroup_write_number(folder, swap, folder->is_v2 ? 0 : bytes, error);
    return (sysinfo(&system) == 0 && system.totalswap == 0) ||
           error_set(error, "this kernel does not count swap (boot it with swapaccount=1)");
}

static bool set_cpus(const struct cgroup_folder *folder, uint64_t millicpus, struct error *error)
{
    struct cgroup_folder above = *folder;
    uint64_t theirs;
    char text[48];

    if (folder->is_v2) {
        snprintf(text, sizeof(text), "%" PRIu64 " %d", millicpus * (PERIOD_MICROSECONDS / 1000),
                 PERIOD_MICROSECONDS);
        return cgroup_write(folder, "cpu.max", text, error);
    }
    /* v1 refuses a quota that is above an ancestor's. */
    while (cgroup_ascend(&above))
        if (cgroup_read_millicpus(&above, &theirs))
            millicpus = MIN(millicpus, theirs);
    return cgroup_write_number(folder, "cpu.cfs_period_us", PERIOD_MICROSECONDS, error) &&
           cgroup_write_number(folder, "cpu.cfs_quota_us", millicpus * (PERIOD_MICROSECONDS / 1000),
                               error);
}

static bool set_limits(const struct cgroup *cgroup, const struct limits_policy *limits,
                       struct error *error)
{
    const struct cgroup_folder *memory = cgroup_folder(cgroup, CGROUP_MEMORY);
    const struct cgroup_folder *cpu = cgroup_folder(cgroup, CGROUP_CPU);
    const struct cgroup_folder *pids = cgroup_folder(cgroup, CGROUP_PIDS);
    uint64_t room = pids && pids->is_v2 ? MIN(cgroup->parent.pids_room, PIDS_MOST) : PIDS_MOST;

    return (!memory || set_memory(memory, limits->memory, error)) &&
           (!cpu || set_cpus(cpu, limits->millicpus, error)) &&
           (!pids || cgroup_write_number(pids, "pids.max", MIN(limits->pids, room), error));
}

static bool make(struct cgroup *cgroup, const struct cgroup_folder *folder, struct error *error)
{
    if (mkdir(folder->path, 0755) < 0)
        return error_errno(error, "cannot make %s", folder->path);
    if (strings_add(&cgroup->made, folder->path))
        return true;
    rmdir(folder->path);
    return error_no_memory(error);
}

static bool make_and_enter(struct cgroup *cgroup, struct cgroup_folder folder, pid_t init,
                           struct error *error)
{
    if (strings_contain(&cgroup->made, folder.path))
        return true;
    /* A cgroup that the workload made would stand in the way of removal. */
    return make(cgroup, &folder, error) &&
           (!folder.is_v2 || cgroup_write(&folder, "cgroup.max.descendants", "1", error)) &&
           cgroup_descend(&folder, LEAF, error) && make(cgroup, &folder, error) &&
           cgroup_enter(&folder, init, error);
}

bool cgroup_build(struct cgroup *cgroup, const struct limits_policy *limits, pid_t init,
                  struct error *error)
{
    if (!cgroup_parent_open(&cgroup->parent, cgroup->name, init, error) || !place_v2(cgroup, error))
        return false;
    for (unsigned i = 0; i < CGROUP_CONTROLLERS; i++)
        if (cgroup_folder(cgroup, i) && !make_and_enter(cgroup, cgroup->folders[i], init, error))
            return false;
    return set_limits(cgroup, limits, error);
}

void cgroup_remove(struct cgroup *cgroup)
{
    for (size_t i = cgroup->made.count; i-- > 0;)
        rmdir(cgroup->made.items[i]);
    strings_free(&cgroup->made);
    cgroup_parent_close(&cgroup->parent);
    cgroup->controllers = 0;
}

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
    if (!folder.is_v2 && readings[reading].is_event && !cgroup_descend(&folder, LEAF, &ignored))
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

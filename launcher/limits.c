/*
 * Decides how each limit is kept, and reports on them. Memory and CPUs need a cgroup. Processes are
 * counted by a cgroup where there is one, and otherwise by RLIMIT_NPROC, which costs nothing to set
 * up. That does not bind the host's root, whose plain run is thus the only one to make a cgroup.
 */
#include "launcher/limits.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "launcher/cgroup/cgroup.h"
#include "launcher/init.h"
#include "launcher/readback.h"

enum {
    DEFAULT_PIDS = 4096,
    /* The kernel counts init, but the user's number is for the workload alone. */
    INIT_PIDS = 1,
    TRACE_THREADS = 2,
    OVERFLOW_UID = 65534,
    /* Too small for a file, and unlike 0 it also stops a core_pattern that is a pipe. */
    NO_CORE = 1,
};

struct limits {
    const struct launch *launch;
    struct limits_policy policy;
    struct cgroup cgroup;
    bool nproc_binds;
    uint64_t admitted_at;
};

/* No rlimit is ever raised past its hard limit. */
static bool lower(pid_t pid, int resource, uint64_t soft, uint64_t hard, const char *name,
                  struct error *error)
{
    struct rlimit limit;

    if (prlimit(pid, resource, NULL, &limit) < 0)
        return error_errno(error, "cannot read the limit on %s", name);
    limit.rlim_max = MIN(limit.rlim_max, hard);
    limit.rlim_cur = MIN(limit.rlim_max, soft);
    return prlimit(pid, resource, &limit, NULL) == 0 ||
           error_errno(error, "cannot set the limit on %s", name);
}

/* How long a process may compute before SIGXCPU. SIGKILL comes a second later. */
static uint64_t cpu_seconds(const struct limits_policy *policy)
{
    return policy->cpu_time_ms / 1000 + (policy->cpu_time_ms % 1000 != 0);
}

bool limits_apply_rlimits(pid_t pid, const struct limits_policy *policy, struct error *error)
{
    uint64_t size = policy ? policy->file_size : 0, files = policy ? policy->open_files : 0;
    uint64_t seconds = policy ? cpu_seconds(policy) : 0;

    return lower(pid, RLIMIT_CORE, NO_CORE, NO_CORE, "core dumps", error) &&
           (!size || lower(pid, RLIMIT_FSIZE, size, size, "file_size", error)) &&
           (!files || lower(pid, RLIMIT_NOFILE, files, files, "open_files", error)) &&
           (!seconds || lower(pid, RLIMIT_CPU, seconds, seconds + 1, "cpu_time", error));
}

static bool has_used_less_than(double share)
{
    struct timespec used;
    struct rlimit limit;

    return getrlimit(RLIMIT_CPU, &limit) == 0 &&
           clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) == 0 &&
           (double)used.tv_sec + (double)used.tv_nsec / 1e9 < (double)limit.rlim_cur * share;
}

bool limits_leave_init_time(void)
{
    return has_used_less_than(0.5);
}

bool limits_leave_trace_time(void)
{
    return has_used_less_than(0.25);
}

static uint64_t init_pids(const struct limits *limits)
{
    return INIT_PIDS + (limits->launch->policy->process.trace ? TRACE_THREADS : 0);
}

/*
 * Whether RLIMIT_NPROC would bind a sandbox of this user, and count nothing outside it. /proc
 * belongs to the host's root, whatever a user namespace calls that user. Before Linux 5.14 there is
 * one count for all of a user's processes.
 */
static bool nproc_binds(void)
{
    struct utsname system;
    struct stat status;

    return stat("/proc", &status) == 0 && (status.st_uid != getuid() || getuid() == OVERFLOW_UID) &&
           uname(&system) == 0 && strverscmp(system.release, "5.14") >= 0;
}

bool limits_read_rlimit(struct cursor table, const char *name, bool hard, uint64_t *value)
{
    struct cursor line, word;

    while (cursor_take_field(&table, '\n', &line))
        if (cursor_skip_prefix(&line, name))
            return cursor_take_word(&line, &word) && (!hard || cursor_take_word(&line, &word)) &&
                   cursor_to_number(word, 10, UINT64_MAX, value);
    return false;
}

/* The first key that only a cgroup can keep, or NULL. */
static const char *key_needing_cgroup(const struct limits *limits)
{
    if (limits->policy.memory)
        return "memory";
    if (limits->policy.millicpus)
        return "cpus";
    return limits->policy.pids && !limits->nproc_binds ? "pids" : NULL;
}

static bool refuse(const char *key, struct error *error)
{
    error_wrap(error, "limits.%s needs a cgroup", key);
    return error_advise(error, "run fwctl as root with /sys/fs/cgroup writable, in a systemd "
                               "login session, or in a cgroup that is delegated to you");
}

static unsigned required_controllers(const struct limits *limits)
{
    const struct limits_policy *policy = &limits->policy;
    unsigned required = (policy->memory ? CGROUP_BIT(CGROUP_MEMORY) : 0) |
                        (policy->millicpus ? CGROUP_BIT(CGROUP_CPU) : 0);

    if (policy->pids && !limits->nproc_binds)
        return required | CGROUP_BIT(CGROUP_PIDS);
    /* For a limit that the user set it is worth a try: only a cgroup tells when it was reached. */
    if (!required && (policy->pids || !limits->nproc_binds))
        return CGROUP_BIT(CGROUP_PIDS);
    return required;
}

struct limits *limits_create(const struct launch *launch, struct strings *leftovers,
                             struct error *error)
{
    struct limits *limits = calloc(1, sizeof(*limits));
    struct error reason = {0};
    unsigned required;

    if (!limits) {
        error_no_memory(error);
        return NULL;
    }
    limits->launch = launch;
    limits->policy = launch->policy->limits;
    if (launch->guest) /* these are kept by its size, or inside it */
        limits->policy.memory = limits->policy.millicpus = limits->policy.pids = 0;
    limits->nproc_binds = nproc_binds();
    required = required_controllers(limits);
    if (!required || cgroup_plan(&limits->cgroup, launch->id, required, leftovers, &reason))
        return limits;
    cgroup_remove(&limits->cgroup);
    if (!key_needing_cgroup(limits))
        return limits;
    *error = reason;
    refuse(key_needing_cgroup(limits), error);
    limits_free(limits);
    return NULL;
}

bool limits_admit(struct limits *limits, pid_t init, struct error *error)
{
    struct limits_policy values = limits->policy;
    struct error reason = {0};

    limits->admitted_at = clock_now();
    values.pids =
        limit_in_force(values.pids, values.is_pids_bound, DEFAULT_PIDS) + init_pids(limits);
    if (!cgroup_build(&limits->cgroup, &values, init, &reason)) {
        if (key_needing_cgroup(limits)) {
            *error = reason;
            return refuse(key_needing_cgroup(limits), error);
        }
        /* What was made may hold init, and is removed at the end. */
        limits->cgroup.controllers = 0;
    }
    return cgroup_folder(&limits->cgroup, CGROUP_PIDS) || !limits->nproc_binds ||
           lower(init, RLIMIT_NPROC, values.pids, values.pids, "pids", error);
}

/* Without a user namespace, RLIMIT_NPROC would count the user's processes all over the host. */
bool limits_apply_in_place(const struct limits_policy *policy, struct error *error)
{
    const struct {
        const char *key;
        uint64_t value;
    } keys[] = {{"memory", policy->memory},
                {"cpus", policy->millicpus},
                {"pids", policy->pids},
                {"disk", policy->disk}};

    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        if (keys[i].value)
            return error_set(error,
                             "`up` cannot enforce limits.%s; set that limit on the container "
                             "instead, or use `fwctl run`",
                             keys[i].key);
    return limits_apply_rlimits(0, policy, error);
}

static void describe_cgroup(const struct cgroup *cgroup, struct buffer *json)
{
    const struct cgroup_folder *cpu = cgroup_folder(cgroup, CGROUP_CPU);
    uint64_t memory, value;

    if (cgroup->controllers)
        json_add_number(json, "cgroup_version",
                        cgroup->folders[__builtin_ctz(cgroup->controllers)].is_v2 ? 2 : 1);
    if (cgroup_reading(cgroup, READING_MEMORY_LIMIT, &memory)) {
        json_add_number(json, "memory_bytes", memory);
        if (cgroup_reading(cgroup, READING_SWAP_LIMIT, &value))
            json_add_number(json, "memory_and_swap_bytes", memory + value);
        else if (cgroup_reading(cgroup, READING_COMBINED_LIMIT, &value))
            json_add_number(json, "memory_and_swap_bytes", value);
    }
    if (cpu && cgroup_read_millicpus(cpu, &value))
        json_add_number(json, "millicpus", value);
}

static void describe_pids(const struct limits *limits, struct cursor status, struct buffer *json)
{
    uint64_t value;
    bool by_cgroup = cgroup_reading(&limits->cgroup, READING_PIDS_LIMIT, &value);

    if (!by_cgroup &&
        !(limits->nproc_binds && limits_read_rlimit(status, "Max processes", true, &value)))
        return;
    json_add_number(json, "pids", value - MIN(value, init_pids(limits)));
    json_add_string(json, "pids_by", by_cgroup ? "cgroup" : "rlimit");
}

void limits_describe(const struct limits *limits, struct cursor status, struct buffer *json)
{
    uint64_t value;

    readback_open_object(json, "resources", limits && limits->launch->guest);
    if (limits) {
        describe_cgroup(&limits->cgroup, json);
        describe_pids(limits, status, json);
    }
    if (limits_read_rlimit(status, "Max file size", true, &value))
        json_add_number(json, "file_size_bytes", value);
    if (limits_read_rlimit(status, "Max open files", true, &value))
        json_add_number(json, "open_files", value);
    if (limits_read_rlimit(status, "Max cpu time", false, &value))
        json_add_number(json, "cpu_time_ms", value * 1000);
    if (limits_read_rlimit(status, "Max core file size", true, &value))
        json_add_bool(json, "core_dumps", value > 1);
    json_close_object(json);
}

static uint64_t milliseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_usec / 1000;
}

/* Returns the CPU time, or 0 if it is not known. */
static uint64_t add_usage(const struct cgroup *cgroup, const struct rusage *usage,
                          struct buffer *json)
{
    uint64_t cpu_ms = usage ? milliseconds(usage->ru_utime) + milliseconds(usage->ru_stime) : 0;
    uint64_t peak = usage ? (uint64_t)usage->ru_maxrss * 1024 : 0;
    uint64_t dirtied = usage ? (uint64_t)usage->ru_oublock * 512 : 0, written = 0;

    if (cgroup_read_cpu_ms(cgroup, &cpu_ms) || usage)
        json_add_number(json, "cpu_ms", cpu_ms);
    if (cgroup_reading(cgroup, READING_PEAK_MEMORY, &peak) || usage)
        json_add_number(json, "peak_memory_bytes", peak);
    /* A cgroup counts a page only once it has been written back. */
    if (cgroup_read_bytes_written(cgroup, &written) || usage)
        json_add_number(json, "bytes_written", MAX(written, dirtied));
    return cpu_ms;
}

static bool report_memory(const struct limits *limits, int exit_code)
{
    uint64_t kills;

    if (!cgroup_reading(&limits->cgroup, READING_MEMORY_KILLS, &kills) || kills == 0)
        return false;
    notice_printf(
        limits->launch, "%s limits.memory (%g MiB): the kernel killed %" PRIu64 " %s",
        exit_code == EXIT_SIGNALLED + SIGKILL ? "the command was ended by" : "the sandbox reached",
        (double)limits->policy.memory / (1 << 20), kills, kills == 1 ? "process" : "processes");
    return true;
}

static bool report_pids(const struct limits *limits)
{
    uint64_t refused, most;

    if (!cgroup_reading(&limits->cgroup, READING_REFUSED_FORKS, &refused) || refused == 0 ||
        !cgroup_reading(&limits->cgroup, READING_PIDS_LIMIT, &most))
        return false;
    notice_printf(limits->launch,
                  "the sandbox reached limits.pids (%" PRIu64 "): %" PRIu64 " %s could not start",
                  most - MIN(most, init_pids(limits)), refused,
                  refused == 1 ? "process or thread" : "processes or threads");
    return true;
}

/*
 * The kernel keeps no count for an rlimit, so the status has to tell. It samples CPU time at each
 * tick, which can run ahead of the exact figure: hence the margin.
 */
static const char *report_rlimit(const struct limits *limits, int exit_code, uint64_t cpu_ms)
{
    uint64_t seconds = cpu_seconds(&limits->policy);
    int number = exit_code - EXIT_SIGNALLED;

    if (limits->policy.file_size && number == SIGXFSZ) {
        notice_printf(limits->launch,
                      "the command was ended by limits.file_size (%" PRIu64 " bytes)",
                      limits->policy.file_size);
        return "file_size";
    }
    if (seconds && ((number == SIGXCPU && cpu_ms / 500 >= seconds) ||
                    (number == SIGKILL && cpu_ms / 1000 >= seconds))) {
        notice_printf(limits->launch, "the command was ended by limits.cpu_time (%" PRIu64 " s)",
                      seconds);
        return "cpu_time";
    }
    return NULL;
}

void limits_finish(struct limits *limits, int exit_code, const struct rusage *usage,
                   struct buffer *json)
{
    uint64_t cpu_ms = add_usage(&limits->cgroup, usage, json);
    bool pids = report_pids(limits), memory = report_memory(limits, exit_code);
    /* A workload may exit with the same status by itself. */
    bool timed_out = exit_code == EXIT_TIMED_OUT && limits->policy.timeout_ms &&
                     clock_now() - limits->admitted_at >= limits->policy.timeout_ms;
    const char *limit = NULL;

    /* The one that ended the run comes before one that was only reached. */
    if (timed_out)
        limit = "timeout";
    else if (!memory || exit_code != EXIT_SIGNALLED + SIGKILL)
        limit = report_rlimit(limits, exit_code, cpu_ms);
    if (!limit && (memory || pids))
        limit = memory ? "memory" : "pids";
    if (limit)
        json_add_string(json, "limit", limit);
}

void limits_free(struct limits *limits)
{
    cgroup_remove(&limits->cgroup);
    free(limits);
}

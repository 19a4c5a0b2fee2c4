#include "launcher/rlimit.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

enum {
    OVERFLOW_UID = 65534,
    /* Too small for a file, and unlike 0 it also stops a core_pattern that is a pipe. */
    NO_CORE = 1,
};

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

uint64_t rlimit_cpu_seconds(const struct limits_policy *policy)
{
    return policy->cpu_time_ms / 1000 + (policy->cpu_time_ms % 1000 != 0);
}

bool rlimit_apply(pid_t pid, const struct limits_policy *policy, struct error *error)
{
    uint64_t size = policy->file_size, files = policy->open_files;
    uint64_t seconds = rlimit_cpu_seconds(policy);

    return lower(pid, RLIMIT_CORE, NO_CORE, NO_CORE, "core dumps", error) &&
           (!size || lower(pid, RLIMIT_FSIZE, size, size, "file_size", error)) &&
           (!files || lower(pid, RLIMIT_NOFILE, files, files, "open_files", error)) &&
           (!seconds || lower(pid, RLIMIT_CPU, seconds, seconds + 1, "cpu_time", error));
}

/* /proc belongs to the host's root, whatever a user namespace calls that user. */
static bool is_host_root(void)
{
    struct stat status;

    return stat("/proc", &status) < 0 || (status.st_uid == getuid() && getuid() != OVERFLOW_UID);
}

/* Before Linux 5.14 there is one count for all of a user's processes. */
bool rlimit_binds_processes(void)
{
    struct utsname system;

    return !is_host_root() && uname(&system) == 0 && strverscmp(system.release, "5.14") >= 0;
}

bool rlimit_cap_processes(pid_t pid, uint64_t count, struct error *error)
{
    return lower(pid, RLIMIT_NPROC, count, count, "pids", error);
}

bool rlimit_read(struct cursor table, const char *name, bool hard, uint64_t *value)
{
    struct cursor line, word;

    while (cursor_take_field(&table, '\n', &line))
        if (cursor_skip_prefix(&line, name))
            return cursor_take_word(&line, &word) && (!hard || cursor_take_word(&line, &word)) &&
                   cursor_to_number(word, 10, UINT64_MAX, value);
    return false;
}

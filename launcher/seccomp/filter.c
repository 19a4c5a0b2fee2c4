/* Loads the standing layers of the filter, and on top of them the policy's own denials. */
#include "launcher/seccomp/filter.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "launcher/seccomp/private.h"

/* What the launcher does under the filter, before and beside the workload. */
static const struct need {
    const char *purpose;
    const char *calls[6];
    bool is_for_trace;
} needs[] = {
    {"report", {"sendmsg", "recvmsg"}, false},
    {"close descriptors", {"close", "close_range"}, false},
    {"start the command", {"clone", "execve", "setpgid", "getpid", "ioctl"}, false},
    {"pass signals on", {"rt_sigaction", "rt_sigprocmask", "rt_sigtimedwait", "kill"}, false},
    {"wait for the command", {"wait4", "exit_group"}, false},
    {"trace", {"seccomp", "futex", "poll", "ppoll", "sendto", "recvfrom"}, true},
    {"trace", {"openat", "openat2", "pread64", "readlink", "pidfd_open", "pidfd_getfd"}, true},
};

static bool check_denials(const struct process_policy *policy, struct error *error)
{
    for (size_t i = 0; i < ARRAY_SIZE(needs); i++)
        for (size_t j = 0; j < ARRAY_SIZE(needs[i].calls) && needs[i].calls[j]; j++)
            if ((policy->trace || !needs[i].is_for_trace) &&
                strings_contain(&policy->deny_syscalls, needs[i].calls[j]))
                return error_set(error,
                                 "process.deny_syscalls: cannot deny %s, which fwctl needs under "
                                 "the same filter to %s; remove it from the list",
                                 needs[i].calls[j], needs[i].purpose);
    return true;
}

static void release(scmp_filter_ctx *filter)
{
    seccomp_release(*filter);
}

/* These return 0 or a negative errno, as libseccomp does. */
static int load(scmp_filter_ctx filter)
{
    /* Otherwise whatever the kernel says becomes ECANCELED. */
    int result = seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);

    return result == 0 ? seccomp_load(filter) : result;
}

static int load_layer(enum seccomp_layer layer, bool nested)
{
    const struct sock_fprog *program = &seccomp_programs[nested][layer];
    CLEANUP(release) scmp_filter_ctx filter = NULL;
    int result;

    if (program->len > 0)
        return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program) == 0 ? 0 : -errno;
    result = seccomp_build(&filter, layer, nested);
    return result == 0 ? load(filter) : result;
}

static int load_denials(const struct strings *denied)
{
    CLEANUP(release) scmp_filter_ctx filter = NULL;
    int result = seccomp_begin(&filter, SCMP_ACT_ALLOW);

    for (size_t i = 0; result == 0 && i < denied->count; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM),
                                  seccomp_syscall_resolve_name(denied->items[i]), 0);
    return result == 0 ? load(filter) : result;
}

bool seccomp_apply(const struct process_policy *policy, bool maps_one_user, struct error *error)
{
    int result;

    if (!check_denials(policy, error))
        return false;
    result = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 ? 0 : -errno;
    for (enum seccomp_layer layer = 0; result == 0 && layer < SECCOMP_LAYERS; layer++)
        result = load_layer(layer, policy->nested);
    if (result == 0 && maps_one_user)
        result = seccomp_answer_chown(policy->nested || policy->root);
    /* Last, since the newest program's errno wins, and since it may deny loading another. */
    if (result == 0 && policy->deny_syscalls.count > 0)
        result = load_denials(&policy->deny_syscalls);
    errno = -result;
    return result == 0 || error_errno(error, "cannot apply the system call filter");
}

static int answer_mode(scmp_filter_ctx filter, const char *name, unsigned argument, mode_t mask,
                       mode_t value, unsigned answer)
{
    int call = seccomp_syscall_resolve_name(name);

    /* One that is newer than libseccomp is absent already. */
    return call == __NR_SCMP_ERROR
               ? 0
               : seccomp_rule_add(filter, SCMP_ACT_ERRNO(answer), call, 1,
                                  SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, mask, value));
}

/*
 * A new folder in a set-gid one inherits the bit, and QEMU then sets it again. A filter cannot tell
 * a folder from a file, so such a chmod is skipped and not refused.
 */
bool seccomp_refuse_special_files(void)
{
    static const struct {
        const char *name;
        unsigned mode; /* which argument */
        bool creates;
    } calls[] = {
        {"chmod", 1, false}, {"fchmod", 1, false}, {"fchmodat", 2, false}, {"fchmodat2", 2, false},
        {"open", 2, true},   {"openat", 3, true},  {"creat", 1, true},     {"mknodat", 2, true},
    };
    CLEANUP(release) scmp_filter_ctx filter = NULL;
    int result = seccomp_begin(&filter, SCMP_ACT_ALLOW);

    for (size_t i = 0; result == 0 && i < ARRAY_SIZE(calls); i++)
        result = answer_mode(filter, calls[i].name, calls[i].mode, S_ISUID, S_ISUID, EPERM)
                     ?: answer_mode(filter, calls[i].name, calls[i].mode, S_ISUID | S_ISGID,
                                    S_ISGID, calls[i].creates ? EPERM : 0);
    /* Device 0:0 takes no privilege. */
    errno = -(result ?: answer_mode(filter, "mknodat", 2, S_IFMT, S_IFCHR, EPERM) ?: load(filter));
    return errno == 0;
}

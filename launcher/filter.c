/* A denylist of the system calls that reach past the namespaces. */
#include "launcher/filter.h"

#include <errno.h>
#include <sched.h>
#include <seccomp.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* A call is refused when `argument & mask` is `value`; with no mask, always. */
static const struct refusal {
    int call;
    int error;
    unsigned argument;
    uint32_t mask, value;
} refusals[] = {
    /* They type into a terminal. The kernel reads only the low 32 bits of the request. */
    {SCMP_SYS(ioctl), EPERM, 1, UINT32_MAX, TIOCSTI},
    {SCMP_SYS(ioctl), EPERM, 1, UINT32_MAX, TIOCLINUX},
    /* A ring opens sockets without passing this filter. */
    {SCMP_SYS(io_uring_setup), ENOSYS, 0, 0, 0},
    {SCMP_SYS(io_uring_enter), ENOSYS, 0, 0, 0},
    {SCMP_SYS(io_uring_register), ENOSYS, 0, 0, 0},
    /* The session keyring is inherited, and request_key starts a helper on the host. */
    {SCMP_SYS(add_key), ENOSYS, 0, 0, 0},
    {SCMP_SYS(keyctl), ENOSYS, 0, 0, 0},
    {SCMP_SYS(request_key), ENOSYS, 0, 0, 0},
    /* The host's kernel log. */
    {SCMP_SYS(syslog), EPERM, 0, 0, 0},
    /*
     * A path is pinned only in the mount namespace that pins it, and a user namespace would let the
     * workload make another. clone3's flags cannot be read here; on ENOSYS, callers use clone.
     */
    {SCMP_SYS(unshare), EPERM, 0, CLONE_NEWUSER, CLONE_NEWUSER},
    {SCMP_SYS(clone), EPERM, 0, CLONE_NEWUSER, CLONE_NEWUSER},
    {SCMP_SYS(clone3), ENOSYS, 0, 0, 0},
};

/* The families that a network namespace is known to contain; vsock, for one, ignores it. */
static bool is_contained(unsigned family)
{
    return family == AF_UNIX || family == AF_INET || family == AF_INET6 || family == AF_NETLINK;
}

/* These return 0 or a negative errno, as libseccomp does. */
static int refuse_families(scmp_filter_ctx filter, int call)
{
    uint32_t action = SCMP_ACT_ERRNO(EAFNOSUPPORT);
    int result = seccomp_rule_add(filter, action, call, 1, SCMP_A0(SCMP_CMP_GT, AF_NETLINK, 0));

    for (unsigned family = 0; result == 0 && family < AF_NETLINK; family++)
        if (!is_contained(family))
            result = seccomp_rule_add(filter, action, call, 1, SCMP_A0(SCMP_CMP_EQ, family, 0));
    return result;
}

static int refuse(scmp_filter_ctx filter, const struct refusal *refusal)
{
    struct scmp_arg_cmp test = {refusal->argument, SCMP_CMP_MASKED_EQ, refusal->mask,
                                refusal->value};

    return seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(refusal->error), refusal->call,
                                  refusal->mask != 0, &test);
}

/* 32-bit programs get the same rules. Under any other ABI, no call works. */
static int add_architectures(scmp_filter_ctx filter)
{
    int result = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS));

    if (result == 0 && seccomp_arch_native() == SCMP_ARCH_X86_64)
        result = seccomp_arch_add(filter, SCMP_ARCH_X86);
    if (result == 0 && seccomp_arch_native() == SCMP_ARCH_AARCH64)
        result = seccomp_arch_add(filter, SCMP_ARCH_ARM);
    return result;
}

bool filter_apply(const struct process_policy *policy, struct error *error)
{
    if (policy->nested || policy->deny_syscalls.count)
        return error_set(error, "this build cannot enforce that key");
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int result = filter ? add_architectures(filter) : -ENOMEM;

    for (size_t i = 0; result == 0 && i < ARRAY_SIZE(refusals); i++)
        result = refuse(filter, &refusals[i]);
    if (result == 0)
        result = refuse_families(filter, SCMP_SYS(socket));
    if (result == 0)
        result = refuse_families(filter, SCMP_SYS(socketpair));
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    errno = -result;
    return result == 0 || error_errno(error, "cannot apply the system call filter");
}

/* Turns the tables into libseccomp's rules. This runs at build time, unless in a cross build. */
#include <errno.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/cursor.h"
#include "base/macros.h"
#include "launcher/seccomp/private.h"

enum {
    CALL_NAME_MAX = 64,
    OPTIMIZE_AS_TREE = 2, /* see seccomp_attr_set(3) */
};

uint32_t seccomp_other_arch(void)
{
    uint32_t native = seccomp_arch_native();

    return native == SCMP_ARCH_X86_64    ? SCMP_ARCH_X86
           : native == SCMP_ARCH_AARCH64 ? SCMP_ARCH_ARM
                                         : 0;
}

/* Under an ABI that is not added here, such as x32, no call works. */
int seccomp_begin(scmp_filter_ctx *filter, uint32_t default_action)
{
    int result;

    *filter = seccomp_init(default_action);
    if (!*filter)
        return -ENOMEM;
    result = seccomp_attr_set(*filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS));
    if (result == 0 && seccomp_other_arch())
        result = seccomp_arch_add(*filter, seccomp_other_arch());
    return result;
}

/* A call that is newer than libseccomp has no number, and so stays absent. */
static int add_calls(scmp_filter_ctx filter, uint32_t action, const char *names)
{
    struct cursor rest = cursor_from_string(names), word;
    char name[CALL_NAME_MAX];
    int result = 0;

    while (result == 0 && cursor_take_word(&rest, &word)) {
        int call;

        if (!cursor_to_string(word, name, sizeof(name)))
            return -ENAMETOOLONG;
        call = seccomp_syscall_resolve_name(name);
        if (call != __NR_SCMP_ERROR)
            result = seccomp_rule_add(filter, action, call, 0);
    }
    return result;
}

static int build_calls(scmp_filter_ctx *filter, bool nested)
{
    int result = seccomp_begin(filter, SCMP_ACT_ERRNO(ENOSYS));

    /* To fill its cache, the kernel runs a new program once for every call number. */
    if (result == 0)
        result = seccomp_attr_set(*filter, SCMP_FLTATR_CTL_OPTIMIZE, OPTIMIZE_AS_TREE);
    for (const struct call_group *group = seccomp_call_groups; result == 0 && group->names;
         group++) {
        bool allowed = group->verdict == CALL_ALLOWED || (group->verdict == CALL_NESTED && nested);

        if (group->verdict != CALL_ABSENT)
            result =
                add_calls(*filter, allowed ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(EPERM), group->names);
    }
    return result;
}

/* The families that a network namespace is known to contain; vsock, for one, ignores it. */
static bool is_contained(unsigned family)
{
    return family == AF_UNIX || family == AF_INET || family == AF_INET6 || family == AF_NETLINK;
}

/*
 * x86's socketcall has the family in memory, where a filter cannot read it. There, libseccomp
 * makes these rules refuse the operation whatever its family.
 */
static int refuse_families(scmp_filter_ctx filter, int call)
{
    uint32_t action = SCMP_ACT_ERRNO(EAFNOSUPPORT);
    int result = seccomp_rule_add(filter, action, call, 1, SCMP_A0(SCMP_CMP_GT, AF_NETLINK, 0));

    for (unsigned family = 0; result == 0 && family < AF_NETLINK; family++)
        if (!is_contained(family))
            result = seccomp_rule_add(filter, action, call, 1, SCMP_A0(SCMP_CMP_EQ, family, 0));
    return result;
}

/* The kernel reads only the low 32 bits of the request. */
static int refuse_request(scmp_filter_ctx filter, uint32_t request)
{
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(ioctl), 1,
                            SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, request));
}

/*
 * A user namespace opens the kernel's privileged code to the workload. It also lets it make a mount
 * namespace, and a path is pinned only in the one that pins it.
 */
static int refuse_user_namespace(scmp_filter_ctx filter, int call, unsigned argument)
{
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), call, 1,
                            SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER));
}

static int build_arguments(scmp_filter_ctx *filter, bool nested)
{
    /* They type into a terminal. */
    static const uint32_t requests[] = {TIOCSTI, TIOCLINUX};
    /* See clone(2), "C library/kernel differences". */
    unsigned clone_flags =
        seccomp_arch_native() == SCMP_ARCH_S390X || seccomp_arch_native() == SCMP_ARCH_S390;
    int result = seccomp_begin(filter, SCMP_ACT_ALLOW);

    for (size_t i = 0; result == 0 && i < ARRAY_SIZE(requests); i++)
        result = refuse_request(*filter, requests[i]);
    if (result == 0)
        result = refuse_families(*filter, SCMP_SYS(socket));
    if (result == 0)
        result = refuse_families(*filter, SCMP_SYS(socketpair));
    if (result == 0 && !nested)
        result = refuse_user_namespace(*filter, SCMP_SYS(unshare), 0);
    if (result == 0 && !nested)
        result = refuse_user_namespace(*filter, SCMP_SYS(clone), clone_flags);
    return result;
}

int seccomp_build(scmp_filter_ctx *filter, enum seccomp_layer layer, bool nested)
{
    return layer == SECCOMP_LAYER_CALLS ? build_calls(filter, nested)
                                        : build_arguments(filter, nested);
}

/* Written by hand, since libseccomp before 2.6 cannot ask for a wait that signals leave alone. */
#include <errno.h>
#include <linux/audit.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launcher/seccomp/filter.h"
#include "launcher/seccomp/private.h"

/* Of Linux 5.19 and 6.6, which the headers may predate. */
#define FLAG_WAIT_KILLABLE (1U << 5)
#define NOTIF_SET_FLAGS    SECCOMP_IOW(4, uint64_t)
#define NOTIF_SYNC_WAKE_UP 1UL

/* Five steps. For a call that they catch, they skip `rest` more. */
#define CATCH(abi, rest)                                                                           \
    LOAD(arch), IF(abi, 0, 3), LOAD(nr),                                                           \
        IF(seccomp_syscall_resolve_name_arch(abi, "execve"), (rest) + 1, 0),                       \
        IF(seccomp_syscall_resolve_name_arch(abi, "execveat"), rest, 0)

int seccomp_listen_for_exec(struct error *error)
{
    uint32_t native = seccomp_arch_native(), other = seccomp_other_arch() ?: native;
    struct sock_filter steps[] = {
        CATCH(native, 6),
        CATCH(other, 1),
        RETURN(SECCOMP_RET_ALLOW),
        RETURN(SECCOMP_RET_USER_NOTIF),
    };
    int listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                                SECCOMP_FILTER_FLAG_NEW_LISTENER | FLAG_WAIT_KILLABLE,
                                &(struct sock_fprog){ARRAY_SIZE(steps), steps});

    if (listener >= 0) {
        /* Only a hint: the listener then runs at once, on the caller's CPU. */
        ioctl(listener, NOTIF_SET_FLAGS, NOTIF_SYNC_WAKE_UP);
        return listener;
    }
    error_errno(error, "cannot apply process.trace");
    if (error->code == EBUSY)
        error_advise(error, "fwctl runs under a seccomp listener already, as in some containers, "
                            "and the kernel allows only one");
    else if (error->code == EINVAL)
        error_advise(error, "it needs Linux 5.19 or later");
    return -1;
}

struct exec_call seccomp_read_exec(const struct seccomp_data *call)
{
    bool is_wide = call->arch & __AUDIT_ARCH_64BIT;
    bool is_at = call->nr == seccomp_syscall_resolve_name_arch(call->arch, "execveat");
    uint64_t mask = is_wide ? UINT64_MAX : UINT32_MAX;

    return (struct exec_call){.folder = is_at ? (int)call->args[0] : AT_FDCWD,
                              .path = call->args[is_at] & mask,
                              .arguments = call->args[is_at + 1] & mask,
                              .flags = is_at ? (int)call->args[4] : 0,
                              .pointer_size = is_wide ? sizeof(uint64_t) : sizeof(uint32_t)};
}

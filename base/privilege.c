#include "base/privilege.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

struct capabilities {
    struct __user_cap_header_struct header;
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
};

static const struct capabilities none = {.header.version = _LINUX_CAPABILITY_VERSION_3};

bool privilege_has(int capability)
{
    struct capabilities held = none;

    return syscall(SYS_capget, &held.header, held.sets) == 0 &&
           held.sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

bool privilege_forgo(int capability)
{
    struct capabilities held = none;

    if (syscall(SYS_capget, &held.header, held.sets) < 0)
        return false;
    held.sets[CAP_TO_INDEX(capability)].effective &= ~CAP_TO_MASK(capability);
    return syscall(SYS_capset, &held.header, held.sets) == 0;
}

bool privilege_become(uid_t uid, gid_t gid, const gid_t *groups, size_t group_count,
                      struct error *error)
{
    struct capabilities held = none;

    if (syscall(SYS_capget, &held.header, held.sets) < 0 || prctl(PR_SET_KEEPCAPS, 1) < 0 ||
        setgroups(group_count, groups) < 0 || setresgid(gid, gid, gid) < 0 ||
        setresuid(uid, uid, uid) < 0 || syscall(SYS_capset, &held.header, held.sets) < 0 ||
        prctl(PR_SET_KEEPCAPS, 0) < 0)
        return error_errno(error, "cannot change to uid %u and gid %u", uid, gid);
    return true;
}

bool privilege_drop(struct error *error)
{
    struct capabilities empty = none;

    /* Without CAP_SETPCAP the bounding set stays, and no_new_privs keeps it out of reach. */
    if (privilege_has(CAP_SETPCAP))
        for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
            if (prctl(PR_CAPBSET_DROP, capability) < 0)
                return error_errno(error, "cannot drop capability %d", capability);
    /* Ambient capabilities go with the permitted ones. */
    if (syscall(SYS_capset, &empty.header, empty.sets) < 0)
        return error_errno(error, "cannot drop capabilities");
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 ||
           error_errno(error, "cannot set no_new_privs");
}

void privilege_kill(pid_t pid, uid_t uid, int signal_number)
{
    uid_t own = geteuid();

    if (kill(pid, signal_number) == 0 || errno != EPERM || seteuid(uid) < 0)
        return;
    kill(pid, signal_number);
    if (seteuid(own) < 0)
        abort(); /* it is still the saved uid, so this cannot fail */
}

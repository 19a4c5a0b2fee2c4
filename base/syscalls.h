/* System calls that glibc 2.34 has no function for. Each fails as a function of glibc's would. */
#pragma once

#include <sys/mount.h> /* first: its enums have the names of the kernel's macros */

#include <linux/mount.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline int sys_fsopen(const char *type, unsigned flags)
{
    return (int)syscall(SYS_fsopen, type, flags);
}

static inline int sys_fsconfig(int context, unsigned command, const char *key, const void *value,
                               int auxiliary)
{
    return (int)syscall(SYS_fsconfig, context, command, key, value, auxiliary);
}

static inline int sys_fsmount(int context, unsigned flags, unsigned attributes)
{
    return (int)syscall(SYS_fsmount, context, flags, attributes);
}

static inline int sys_open_tree(int directory, const char *path, unsigned flags)
{
    return (int)syscall(SYS_open_tree, directory, path, flags);
}

static inline int sys_move_mount(int from_directory, const char *from, int to_directory,
                                 const char *to, unsigned flags)
{
    return (int)syscall(SYS_move_mount, from_directory, from, to_directory, to, flags);
}

static inline int sys_mount_setattr(int directory, const char *path, unsigned flags,
                                    struct mount_attr *attributes, size_t size)
{
    return (int)syscall(SYS_mount_setattr, directory, path, flags, attributes, size);
}

static inline int sys_pidfd_open(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

static inline int sys_pidfd_getfd(int pidfd, int fd)
{
    return (int)syscall(SYS_pidfd_getfd, pidfd, fd, 0);
}

static inline int sys_pidfd_send_signal(int pidfd, int number, siginfo_t *info, unsigned flags)
{
    return (int)syscall(SYS_pidfd_send_signal, pidfd, number, info, flags);
}

/* waitid(P_PIDFD, ...), with the last argument that glibc's leaves out. */
static inline int sys_pidfd_wait(int pidfd, siginfo_t *info, int options, struct rusage *usage)
{
    enum {
        ID_IS_PIDFD = 3
    };

    return (int)syscall(SYS_waitid, ID_IS_PIDFD, pidfd, info, options, usage);
}

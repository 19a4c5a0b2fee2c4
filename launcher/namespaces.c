#include "launcher/namespaces.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/fs/mounts.h"

const struct namespace_kind namespace_kinds[NAMESPACE_COUNT] = {
    {"user", CLONE_NEWUSER},     {"mnt", CLONE_NEWNS},  {"pid", CLONE_NEWPID},
    {"net", CLONE_NEWNET},       {"ipc", CLONE_NEWIPC}, {"uts", CLONE_NEWUTS},
    {"cgroup", CLONE_NEWCGROUP},
};

static bool setting_is(const char *path, const char *value)
{
    AUTO_BUFFER struct buffer content = buffer_make(64);
    struct error ignored;

    return file_read(AT_FDCWD, path, &content, &ignored) &&
           cursor_equals(cursor_trim(buffer_view(&content)), value);
}

static bool apparmor_restricts(void)
{
    return geteuid() != 0 &&
           setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1");
}

void namespaces_advise(struct error *error)
{
    if ((error->code == EPERM || error->code == EACCES) && apparmor_restricts())
        error_advise(error,
                     "AppArmor restricts user namespaces on this host; install fwctl with the "
                     "PREFIX /usr or /usr/local and load its profile with `sudo "
                     "PREFIX/share/fwctl/apparmor/setup`, or set the sysctl "
                     "kernel.apparmor_restrict_unprivileged_userns=0");
    else if (error->code == ENOSYS)
        error_advise(error, "fwctl needs Linux 5.13 or later, and no filter on its mount calls");
}

static void explain_refusal(struct error *error)
{
    if (error->code == ENOSPC || error->code == EUSERS)
        error_advise(error, "the limit on namespaces is 0 or used up; raise the sysctl "
                            "user.max_user_namespaces, or the user.max_*_namespaces that is low");
    else if (error->code == EINVAL || error->code == ENOSYS)
        error_advise(error, "this kernel lacks a kind of namespace, as WSL1 does; fwctl needs "
                            "Linux 5.13 or later with all of them");
    else if (error->code != EPERM && error->code != EACCES)
        return;
    else if (geteuid() != 0 && setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0"))
        error_advise(error, "this host keeps user namespaces for root; set the sysctl "
                            "kernel.unprivileged_userns_clone=1");
    else if (prctl(PR_GET_SECCOMP) > 0)
        error_advise(error, "a seccomp filter forbids them, as Docker's does; " ADVICE_IN_DOCKER);
    else if (apparmor_restricts())
        namespaces_advise(error);
    else
        error_advise(error, "a chroot or a security module forbids them; run fwctl outside it");
}

pid_t namespaces_fork(int *pidfd, struct error *error)
{
    unsigned long flags = CLONE_PIDFD;
    pid_t pid;

    for (size_t i = 0; i < NAMESPACE_COUNT; i++)
        flags |= namespace_kinds[i].flag;
    /* Not clone3, which container filters answer with an ENOSYS that hides the cause. */
    pid = (pid_t)syscall(SYS_clone, flags, NULL, pidfd, NULL, NULL);
    if (pid < 0) {
        error_errno(error, "cannot make the sandbox's namespaces");
        explain_refusal(error);
    }
    return pid;
}

static bool map_id(const char *path, unsigned id, struct error *error)
{
    char line[32];

    snprintf(line, sizeof(line), "%u %u 1\n", id, id);
    return file_write(AT_FDCWD, path, line, error);
}

bool namespaces_map_ids(uid_t uid, gid_t gid, struct error *error)
{
    /* The files in /proc of a process that is not dumpable belong to root. */
    if (prctl(PR_SET_DUMPABLE, 1) < 0)
        return error_errno(error, "cannot become dumpable");
    return map_id("/proc/self/uid_map", uid, error) &&
           file_write(AT_FDCWD, "/proc/self/setgroups", "deny", error) &&
           map_id("/proc/self/gid_map", gid, error);
}

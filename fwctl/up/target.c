#include "fwctl/up/target.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <net/if.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "fwctl/hazards/hazards.h"

bool target_check_options(const struct options *options, struct error *error)
{
    if ((options->pid != 0) + (options->netns != NULL) + (options->interface != NULL) > 1)
        return error_set(error, "give only one of --pid, --netns and --interface");
    if (options->interface &&
        (strlen(options->interface) >= IF_NAMESIZE || strchr(options->interface, '/')))
        return error_set(error, "--interface \"%s\": that is not an interface's name",
                         options->interface);
    return true;
}

static bool leads_to(const char *path, int network)
{
    struct stat named, held;

    return stat(path, &named) == 0 && fstat(network, &held) == 0 && named.st_dev == held.st_dev &&
           named.st_ino == held.st_ino;
}

bool target_open(struct target *target, const struct options *options, struct error *error)
{
    static const char own[] = "/proc/self/ns/net";
    char by_pid[64];
    const char *path = options->netns ?: options->pid ? by_pid : own;

    *target = (struct target){.is_elsewhere = path != own,
                              .interface = options->interface ?: "",
                              .path = options->netns,
                              .member_pid = (pid_t)options->pid};
    snprintf(by_pid, sizeof(by_pid), "/proc/%d/ns/net", target->member_pid);
    if (options->interface)
        snprintf(target->description, sizeof(target->description), "the guests behind %s",
                 options->interface);
    else if (target->is_elsewhere)
        snprintf(target->description, sizeof(target->description), "the network namespace %s",
                 path);
    else
        snprintf(target->description, sizeof(target->description), "this network namespace");

    target->network = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (target->network < 0 && options->pid && errno == ENOENT)
        return error_set(error, "there is no process %d", target->member_pid);
    if (target->network < 0) {
        error_errno(error, "cannot open %s", path);
        return strchr(path, '/')
                   ? false
                   : error_advise(error, "for a name from `ip netns`, give /run/netns/%s", path);
    }
    if (ioctl(target->network, NS_GET_NSTYPE) != CLONE_NEWNET)
        return error_set(error, "%s is not a network namespace", path);
    if (target->is_elsewhere && leads_to(own, target->network))
        return error_set(error,
                         "%s is the network namespace that fwctl is in, so the gate would have "
                         "no way out; to fence this one, give neither --pid nor --netns",
                         path);
    if (target->path)
        target->member_pid = hazards_find_member(target->network);
    return true;
}

void target_close(struct target *target)
{
    fd_close(&target->network);
}

bool target_exists(struct target *target)
{
    char by_pid[64];

    snprintf(by_pid, sizeof(by_pid), "/proc/%d/ns/net", target->member_pid);
    if (!target->is_elsewhere || leads_to(by_pid, target->network))
        return true;
    if (target->member_pid == 0 && target->path && leads_to(target->path, target->network))
        return true;
    target->member_pid = hazards_find_member(target->network);
    /* With errno set, not every process could be looked at. */
    return target->member_pid != 0 || errno != 0 ||
           (target->path && leads_to(target->path, target->network));
}

int target_lock(struct error *error)
{
    AUTO_FREE char *folder = folder_runtime(error);
    AUTO_CLOSE int fd = folder ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

    if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) == 0)
        return fd_steal(&fd);
    if (folder)
        error_errno(error, "cannot lock %s", folder);
    return -1;
}

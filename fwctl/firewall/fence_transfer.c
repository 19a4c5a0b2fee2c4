/* Building a fence in another namespace, and carrying its sockets out. */
#include <errno.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/firewall/fence.h"

enum {
    PARCEL_FENCE, /* a struct fence, with the gate's descriptors and then its own two */
    PARCEL_ERROR, /* a struct error */
};

bool fence_send(const struct fence *fence, int channel, struct error *error)
{
    size_t count = fence->descriptors.count;
    int fds[MESSAGE_FDS_MAX + 2];

    memcpy(fds, fence->descriptors.fds, count * sizeof(int));
    fds[count++] = fence->netfilter;
    fds[count++] = fence->rtnl_fd;
    return channel_send(channel, PARCEL_FENCE, cursor_make(fence, sizeof(*fence)), fds, count) ||
           error_errno(error, "cannot pass the listeners out");
}

bool fence_receive(struct fence *fence, int channel, struct error *error)
{
    CLEANUP(message_close) struct message message = {0};

    if (!channel_receive(channel, &message))
        return error_errno(error, "cannot receive the listeners");
    if (message.type == PARCEL_ERROR && message.length == sizeof(*error)) {
        memcpy(error, message.data, sizeof(*error));
        return false;
    }
    if (message.length != sizeof(*fence) || message.fd_count < 2)
        return error_set(error, "cannot receive the listeners: the message is malformed");
    memcpy(fence, message.data, sizeof(*fence));
    fence->rtnl_fd = message.fds[--message.fd_count];
    fence->netfilter = message.fds[--message.fd_count];
    fence->descriptors.count = message.fd_count;
    for (size_t i = 0; i < message.fd_count; i++)
        fence->descriptors.fds[i] = fd_steal(&message.fds[i]);
    return true;
}

/* The owner of a rootless container has its rights only by way of the user namespace. */
bool fence_enter(int network, struct error *error)
{
    AUTO_CLOSE int owner = -1;

    if (setns(network, CLONE_NEWNET) == 0)
        return true;
    if (errno == EPERM && (owner = ioctl(network, NS_GET_USERNS)) >= 0 &&
        setns(owner, CLONE_NEWUSER) == 0 && setns(network, CLONE_NEWNET) == 0)
        return true;
    return error_set(error, "cannot enter that network namespace, which takes SYS_ADMIN and "
                            "NET_ADMIN over it; run this as root on the host");
}

static bool is_ours(int network)
{
    struct stat given, own;

    return fstat(network, &given) == 0 && stat("/proc/self/ns/net", &own) == 0 &&
           given.st_dev == own.st_dev && given.st_ino == own.st_ino;
}

bool fence_build_in(struct fence *fence, int network,
                    bool (*build)(struct fence *, const void *context, struct error *),
                    const void *context, struct error *error)
{
    bool is_built;
    int ends[2];
    pid_t child;

    if (is_ours(network))
        return build(fence, context, error);
    if (!channel_open(ends))
        return error_errno(error, "cannot make a socket pair");
    child = fork();
    if (child == 0) {
        if (!fence_enter(network, error) || !build(fence, context, error) ||
            !fence_send(fence, ends[1], error))
            channel_send(ends[1], PARCEL_ERROR, cursor_make(error, sizeof(*error)), NULL, 0);
        _exit(EXIT_SUCCESS);
    }
    fd_close(&ends[1]);
    is_built = child > 0 ? fence_receive(fence, ends[0], error) : error_errno(error, "cannot fork");
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    close(ends[0]);
    return is_built;
}

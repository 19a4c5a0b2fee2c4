#include "base/channel.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fd.h"

union control {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof(int) * MESSAGE_FDS_MAX)];
};

bool channel_open(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0;
}

bool channel_send(int channel, uint32_t type, struct cursor data, const int *fds, size_t fd_count)
{
    struct iovec parts[] = {{&type, sizeof(type)}, {(void *)data.data, data.length}};
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)};
    union control control = {.bytes = {0}};

    if (data.length > MESSAGE_DATA_MAX || fd_count > MESSAGE_FDS_MAX) {
        errno = EMSGSIZE;
        return false;
    }
    if (fd_count > 0) {
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(sizeof(int) * fd_count);
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        control.aligned.cmsg_len = CMSG_LEN(sizeof(int) * fd_count);
        memcpy(control.bytes + CMSG_LEN(0), fds, sizeof(int) * fd_count);
    }
    return TEMP_FAILURE_RETRY(sendmsg(channel, &header, MSG_NOSIGNAL)) >= 0;
}

bool channel_send_text(int channel, uint32_t type, const char *text)
{
    return channel_send(channel, type, cursor_make(text, strnlen(text, MESSAGE_DATA_MAX)), NULL, 0);
}

bool channel_receive(int channel, struct message *message)
{
    union control control;
    struct iovec parts[] = {{&message->type, sizeof(message->type)},
                            {message->data, MESSAGE_DATA_MAX}};
    struct msghdr header = {.msg_iov = parts,
                            .msg_iovlen = ARRAY_SIZE(parts),
                            .msg_control = &control,
                            .msg_controllen = sizeof(control)};
    ssize_t count = TEMP_FAILURE_RETRY(recvmsg(channel, &header, MSG_CMSG_CLOEXEC));
    const struct cmsghdr *rights = count < 0 ? NULL : CMSG_FIRSTHDR(&header);

    message->fd_count = 0;
    if (count < 0)
        return false;
    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        message->fd_count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(message->fds, control.bytes + CMSG_LEN(0), sizeof(int) * message->fd_count);
    }
    if ((size_t)count < sizeof(message->type) || header.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) {
        message_close(message);
        errno = count == 0 ? EPIPE : EPROTO;
        return false;
    }
    message->length = (size_t)count - sizeof(message->type);
    message->data[message->length] = '\0';
    return true;
}

void message_close(struct message *message)
{
    while (message->fd_count > 0)
        fd_close(&message->fds[--message->fd_count]);
}

bool channel_attach(int fd, int folder, const char *name,
                    int (*use)(int, __CONST_SOCKADDR_ARG, socklen_t))
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", folder, name);
    return use(fd, (struct sockaddr *)&address, sizeof(address)) == 0;
}

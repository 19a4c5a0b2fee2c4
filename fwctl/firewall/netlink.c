#include "fwctl/firewall/netlink.h"

#include <errno.h>
#include <unistd.h>

#include "base/fd.h"

int netlink_open(int protocol, unsigned groups)
{
    struct sockaddr_nl local = {.nl_family = AF_NETLINK, .nl_groups = groups};
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);

    if (fd < 0 || bind(fd, (struct sockaddr *)&local, sizeof(local)) < 0)
        return -1;
    return fd_steal(&fd);
}

struct nlmsghdr *netlink_begin(struct netlink_message *message, uint16_t type, uint16_t flags,
                               const void *fixed, size_t fixed_size)
{
    struct nlmsghdr *header = mnl_nlmsg_put_header(message->bytes);

    header->nlmsg_type = type;
    header->nlmsg_flags = NLM_F_REQUEST | flags;
    memcpy(mnl_nlmsg_put_extra_header(header, fixed_size), fixed, fixed_size);
    return header;
}

/* The kernel answers as it is sent to, so a reply that is not there by now will never come. */
bool netlink_request(int fd, struct nlmsghdr *request, mnl_cb_t on_reply, void *context)
{
    _Alignas(struct nlmsghdr) char replies[32768];
    int result = MNL_CB_OK, error;

    if ((request->nlmsg_flags & NLM_F_DUMP) != NLM_F_DUMP)
        request->nlmsg_flags |= NLM_F_ACK;
    if (send(fd, request, request->nlmsg_len, 0) < 0)
        return false;
    while (result == MNL_CB_OK) {
        ssize_t count = recv(fd, replies, sizeof(replies), MSG_DONTWAIT);

        if (count < 0)
            return false;
        result = mnl_cb_run(replies, (size_t)count, 0, 0, on_reply, context);
    }
    error = errno;
    while (result == MNL_CB_ERROR && recv(fd, replies, sizeof(replies), MSG_DONTWAIT) > 0)
        continue; /* the rest of a dump must not answer the next request */
    errno = error;
    return result == MNL_CB_STOP;
}

struct cursor netlink_attribute(const struct nlmsghdr *header, size_t fixed_size, uint16_t type)
{
    const struct nlattr *attribute;

    mnl_attr_for_each(attribute, header, fixed_size)
        if (mnl_attr_get_type(attribute) == type)
            return cursor_make(mnl_attr_get_payload(attribute),
                               mnl_attr_get_payload_len(attribute));
    return cursor_make(NULL, 0);
}

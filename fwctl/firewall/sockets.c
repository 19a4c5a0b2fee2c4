#include "fwctl/firewall/sockets.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/tcp.h"
#include "fwctl/firewall/netlink.h"

enum {
    BACKLOG = 65535, /* the kernel lowers it to somaxconn */
    DNS_BUFFER_SIZE = 1 << 20,
    FIRST_LOG_GROUP = 0x6677,
    LOG_GROUP_TRIES = 256,
    LOGGED_BYTES = 128, /* the headers, and the start of a DNS question */
    PORT_TRIES = 16,
};

bool descriptors_add(struct descriptors *descriptors, enum gate_descriptor kind, int fd,
                     struct error *error)
{
    if (descriptors->count == ARRAY_SIZE(descriptors->fds)) {
        close(fd);
        return error_set(error, "too many listeners");
    }
    descriptors->kinds[descriptors->count] = kind;
    descriptors->fds[descriptors->count++] = fd;
    return true;
}

void descriptors_close(struct descriptors *descriptors)
{
    while (descriptors->count > 0)
        fd_close(&descriptors->fds[--descriptors->count]);
}

static bool set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

static bool prepare(int fd, int family, bool is_udp)
{
    if (family == AF_INET6 && !set_option(fd, SOL_IPV6, IPV6_V6ONLY, 1))
        return false;
    if (!is_udp) {
        socket_disable_delay(fd);
        socket_keep_alive(fd);
        return set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    }
    return set_option(fd, SOL_SOCKET, SO_RCVBUF, DNS_BUFFER_SIZE) &&
           (family == AF_INET ? set_option(fd, SOL_IP, IP_PKTINFO, 1)
                              : set_option(fd, SOL_IPV6, IPV6_RECVPKTINFO, 1));
}

static bool drop_everything(int fd)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog program = {1, &drop};

    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)) == 0;
}

void sockets_admit(const struct descriptors *descriptors)
{
    for (size_t i = 0; i < descriptors->count; i++)
        set_option(descriptors->fds[i], SOL_SOCKET, SO_DETACH_FILTER, 0);
}

static bool listen_on(struct descriptors *descriptors, enum gate_descriptor kind,
                      const char *interface, struct endpoint *endpoint, struct error *error)
{
    bool is_udp = kind == DESCRIPTOR_DNS_UDP;
    bool is_everywhere = strcmp(interface, SOCKETS_EVERYWHERE) == 0;
    bool has_device = interface[0] && !is_everywhere;
    int family = address_family(&endpoint->address);
    union socket_address local;
    socklen_t size = endpoint_to_socket(endpoint, &local);
    AUTO_CLOSE int fd =
        socket(family, (is_udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    /* Loopback has no congestion, and the host's algorithm may pace each packet with a timer. */
    if (fd >= 0 && kind == DESCRIPTOR_TRANSPARENT && !has_device)
        setsockopt(fd, SOL_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    if (fd < 0 || !prepare(fd, family, is_udp) || (is_everywhere && !drop_everything(fd)) ||
        (has_device && setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface,
                                  (socklen_t)strlen(interface)) < 0) ||
        bind(fd, &local.any, size) < 0 || (!is_udp && listen(fd, BACKLOG) < 0) ||
        getsockname(fd, &local.any, &size) < 0 || !endpoint_from_socket(&local.any, endpoint))
        return error_errno(error, "cannot listen on %s", endpoint_format(endpoint).text);
    return descriptors_add(descriptors, kind, fd_steal(&fd), error);
}

bool sockets_listen_at(struct descriptors *descriptors, enum gate_descriptor kind,
                       const char *interface, const struct endpoint *endpoint, struct error *error)
{
    struct endpoint bound = *endpoint;

    return listen_on(descriptors, kind, interface, &bound, error);
}

/* With SO_REUSEPORT already set, the kernel could pick a port that another server has. */
static bool bind_openly(int fd, const struct endpoint *endpoint, bool shares_port)
{
    union socket_address local;
    socklen_t size = endpoint_to_socket(endpoint, &local);

    return prepare(fd, local.any.sa_family, false) &&
           (local.any.sa_family == AF_INET || set_option(fd, SOL_IPV6, IPV6_V6ONLY, 0)) &&
           set_option(fd, SOL_SOCKET, SO_REUSEPORT, shares_port && endpoint->port) &&
           bind(fd, &local.any, size) == 0 && set_option(fd, SOL_SOCKET, SO_REUSEPORT, shares_port);
}

bool sockets_listen_openly(struct descriptors *descriptors, enum gate_descriptor kind,
                           struct endpoint *endpoint, bool shares_port, struct error *error)
{
    const int type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
    AUTO_CLOSE int fd = socket(address_family(&endpoint->address), type, 0);

    if (fd < 0 && errno == EAFNOSUPPORT &&
        address_equal(&endpoint->address, &(struct address){0})) {
        endpoint->address = (struct address)ADDRESS_V4(0, 0, 0, 0);
        fd = socket(AF_INET, type, 0);
    }
    if (fd < 0 || !bind_openly(fd, endpoint, shares_port) || listen(fd, BACKLOG) < 0)
        return error_errno(error, "cannot listen on %s", endpoint_format(endpoint).text);
    endpoint->port = socket_port(fd);
    return descriptors_add(descriptors, kind, fd_steal(&fd), error);
}

bool sockets_listen(struct descriptors *descriptors, enum gate_descriptor kind,
                    const char *interface, uint16_t *port, struct error *error)
{
    static const struct address loopback[] = {ADDRESS_LOOPBACK_V4, ADDRESS_LOOPBACK_V6};
    static const struct address any[] = {ADDRESS_V4(0, 0, 0, 0), {{0}}};
    const struct address *addresses = interface[0] ? any : loopback;

    for (int tries = 1;; tries++) {
        struct endpoint endpoint = {addresses[0], *port};

        if (!listen_on(descriptors, kind, interface, &endpoint, error))
            return false;
        endpoint.address = addresses[1];
        if (listen_on(descriptors, kind, interface, &endpoint, error) ||
            error->code == EAFNOSUPPORT || error->code == EADDRNOTAVAIL) {
            *port = endpoint.port;
            return true;
        }
        fd_close(&descriptors->fds[--descriptors->count]);
        if (*port != 0 || error->code != EADDRINUSE || tries == PORT_TRIES)
            return false;
    }
}

bool sockets_listen_or_move(struct descriptors *descriptors, enum gate_descriptor kind,
                            const char *interface, uint16_t *port, struct error *error)
{
    if (sockets_listen(descriptors, kind, interface, port, error))
        return true;
    *port = 0;
    return error->code == EADDRINUSE && sockets_listen(descriptors, kind, interface, port, error);
}

/* The option of IPv4 sets the same flag on a socket of either family. */
bool sockets_take_any_address(const struct descriptors *descriptors)
{
    for (size_t i = 0; i < descriptors->count; i++)
        if (descriptors->kinds[i] != DESCRIPTOR_NFLOG &&
            !set_option(descriptors->fds[i], SOL_IP, IP_TRANSPARENT, 1))
            return false;
    return true;
}

/* With a threshold of one, a notice is sent at once, not up to a second later. */
static bool bind_log_group(int fd, uint16_t group)
{
    struct nfgenmsg fixed = {.version = NFNETLINK_V0, .res_id = htons(group)};
    struct nfulnl_msg_config_cmd command = {NFULNL_CFG_CMD_BIND};
    struct nfulnl_msg_config_mode mode = {.copy_range = htonl(LOGGED_BYTES),
                                          .copy_mode = NFULNL_COPY_PACKET};
    struct netlink_message message;
    struct nlmsghdr *request = netlink_begin(&message, NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG, 0,
                                             &fixed, sizeof(fixed));

    mnl_attr_put(request, NFULA_CFG_CMD, sizeof(command), &command);
    mnl_attr_put(request, NFULA_CFG_MODE, sizeof(mode), &mode);
    mnl_attr_put_u32(request, NFULA_CFG_QTHRESH, htonl(1));
    return netlink_request(fd, request, NULL, NULL);
}

bool sockets_open_nflog(struct descriptors *descriptors, enum gate_descriptor kind, uint16_t *group,
                        struct error *error)
{
    AUTO_CLOSE int fd = netlink_open(NETLINK_NETFILTER, 0);

    /* A group that another socket holds is refused with EPERM. */
    for (*group = FIRST_LOG_GROUP; fd >= 0 && *group < FIRST_LOG_GROUP + LOG_GROUP_TRIES;
         ++*group) {
        if (bind_log_group(fd, *group) && set_option(fd, SOL_NETLINK, NETLINK_NO_ENOBUFS, 1))
            return descriptors_add(descriptors, kind, fd_steal(&fd), error);
        if (errno != EPERM)
            break;
    }
    if (errno == EINVAL || errno == EPROTONOSUPPORT)
        return error_set(error,
                         "this kernel lacks NFLOG (nfnetlink_log, CONFIG_NETFILTER_NETLINK_LOG); "
                         "load that module, or use a kernel with it");
    return error_errno(error, "cannot watch for rejected packets");
}

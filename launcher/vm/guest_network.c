/* The guest's one interface leads to the monitor, which makes each connection in the sandbox. */
#include <arpa/inet.h>
#include <errno.h>
#include <linux/ipv6.h>
#include <net/if.h>
#include <net/route.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/vm/guest.h"

#define INTERFACE "eth0"

static struct sockaddr ipv4(const char *text)
{
    union socket_address address = {.v4.sin_family = AF_INET};

    inet_pton(AF_INET, text, &address.v4.sin_addr);
    return address.any;
}

static bool raise_ipv4(void)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    struct ifreq up = {.ifr_name = INTERFACE, .ifr_flags = IFF_UP | IFF_MULTICAST};
    struct ifreq address = {.ifr_name = INTERFACE, .ifr_addr = ipv4(VM_GUEST_V4)};
    struct ifreq mask = {.ifr_name = INTERFACE, .ifr_netmask = ipv4(VM_NETMASK_V4)};
    struct rtentry route = {.rt_dst = ipv4("0.0.0.0"),
                            .rt_genmask = ipv4("0.0.0.0"),
                            .rt_gateway = ipv4(VM_ROUTER_V4),
                            .rt_flags = RTF_UP | RTF_GATEWAY};

    return ioctl(fd, SIOCSIFFLAGS, &loopback) == 0 && ioctl(fd, SIOCSIFADDR, &address) == 0 &&
           ioctl(fd, SIOCSIFNETMASK, &mask) == 0 && ioctl(fd, SIOCSIFFLAGS, &up) == 0 &&
           ioctl(fd, SIOCADDRT, &route) == 0;
}

static bool raise_ipv6(void)
{
    AUTO_CLOSE int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    int index = (int)if_nametoindex(INTERFACE);
    struct in6_ifreq address = {.ifr6_prefixlen = 64, .ifr6_ifindex = index};
    struct in6_rtmsg route = {.rtmsg_flags = RTF_UP | RTF_GATEWAY, .rtmsg_ifindex = index};

    inet_pton(AF_INET6, VM_GUEST_V6, &address.ifr6_addr);
    inet_pton(AF_INET6, VM_ROUTER_V6, &route.rtmsg_gateway);
    return ioctl(fd, SIOCSIFADDR, &address) == 0 && ioctl(fd, SIOCADDRT, &route) == 0;
}

/* Without duplicate address detection, IPv6 works from the first command on. */
bool guest_raise_network(const struct guest *guest, struct error *error)
{
    bool has_ipv6 =
        file_write(guest->proc, "sys/net/ipv6/conf/" INTERFACE "/accept_dad", "0", error) &&
        file_write(guest->proc, "sys/net/ipv6/conf/" INTERFACE "/accept_ra", "0", error);

    return (sethostname(guest->setup.hostname, strlen(guest->setup.hostname)) == 0 &&
            raise_ipv4() && (!has_ipv6 || raise_ipv6())) ||
           error_errno(error, "cannot set up " INTERFACE);
}

/* A port that a command has bound stays its own. */
static void forward(struct guest *guest, uint16_t port)
{
    static const struct address loopbacks[] = {ADDRESS_LOOPBACK_V4, ADDRESS_LOOPBACK_V6};

    for (size_t i = 0; i < ARRAY_SIZE(loopbacks); i++) {
        union socket_address address;
        socklen_t size = endpoint_to_socket(&(struct endpoint){loopbacks[i], port}, &address);
        AUTO_CLOSE int fd =
            socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

        if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
            bind(fd, &address.any, size) == 0 && listen(fd, SOMAXCONN) == 0)
            link_listen(&guest->link, fd_steal(&fd), port);
    }
}

void guest_forward_ports(struct guest *guest, struct cursor ports)
{
    uint16_t port;

    for (size_t i = 0; i < guest->port_count; i++) {
        bool stays = false;

        for (struct cursor rest = ports; !stays && cursor_take_u16(&rest, &port);)
            stays = port == guest->ports[i];
        if (!stays)
            link_unlisten(&guest->link, guest->ports[i]);
    }
    for (guest->port_count = 0; cursor_take_u16(&ports, &port);)
        forward(guest, guest->ports[guest->port_count++] = port);
}

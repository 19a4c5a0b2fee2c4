#include "fwctl/firewall/links.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <linux/net_namespace.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <linux/veth.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "base/fd.h"
#include "base/list.h"
#include "fwctl/firewall/netlink.h"

enum {
    DUMP_TRIES = 8,
    /* Above those of the idle tunnels. */
    DEAD_END_INDEX = 100,
    /* Too small for IPv6 (RFC 8200 §5), so the kernel sends no discovery packets there. */
    DEAD_END_MTU = 1279,
};

const struct address sandbox_addresses[SANDBOX_ADDRESS_COUNT] = {
    ADDRESS_V4(192, 0, 0, 8),
    {{0xfd, 0x66, 0x77, 0x63, 0x74, 0x6c, [15] = 1}},
};

static bool raise_link(int rtnl_fd, int index)
{
    struct ifinfomsg link = {.ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    struct netlink_message message;

    return netlink_request(rtnl_fd, netlink_begin(&message, RTM_NEWLINK, 0, &link, sizeof(link)),
                           NULL, NULL);
}

bool links_raise_loopback(int rtnl_fd, struct error *error)
{
    return raise_link(rtnl_fd, LOOPBACK_INDEX) || error_errno(error, "cannot bring lo up");
}

static bool change_address(int rtnl_fd, uint16_t type, unsigned index,
                           const struct address *address)
{
    struct cursor bytes = address_bytes(address);
    struct ifaddrmsg fixed = {.ifa_family = (uint8_t)address_family(address),
                              .ifa_prefixlen = (uint8_t)(bytes.length * 8),
                              .ifa_flags = IFA_F_NODAD,
                              .ifa_index = index};
    struct netlink_message message;
    struct nlmsghdr *request =
        netlink_begin(&message, type, type == RTM_NEWADDR ? NLM_F_CREATE | NLM_F_REPLACE : 0,
                      &fixed, sizeof(fixed));

    mnl_attr_put(request, IFA_LOCAL, bytes.length, bytes.data);
    return netlink_request(rtnl_fd, request, NULL, NULL);
}

/* What IPv4 routes to lo comes back in. IPv6 throws it away, unless the route is local. */
static bool change_default_route(int rtnl_fd, uint16_t type, int family, bool loops)
{
    struct rtmsg fixed = {.rtm_family = (uint8_t)family,
                          .rtm_table = RT_TABLE_MAIN,
                          .rtm_protocol = RTPROT_STATIC,
                          .rtm_scope = RT_SCOPE_UNIVERSE,
                          .rtm_type = loops && family == AF_INET6 ? RTN_LOCAL : RTN_UNICAST};
    struct netlink_message message;
    struct nlmsghdr *request = netlink_begin(
        &message, type, type == RTM_NEWROUTE ? NLM_F_CREATE : 0, &fixed, sizeof(fixed));

    mnl_attr_put_u32(request, RTA_OIF, LOOPBACK_INDEX);
    return netlink_request(rtnl_fd, request, NULL, NULL) || errno == EEXIST;
}

bool links_wire_loopback(int rtnl_fd, bool loops, struct error *error)
{
    if (!links_raise_loopback(rtnl_fd, error))
        return false;
    for (size_t i = 0; i < SANDBOX_ADDRESS_COUNT; i++) {
        const struct address *address = &sandbox_addresses[i];

        if (change_address(rtnl_fd, RTM_NEWADDR, LOOPBACK_INDEX, address) &&
            change_default_route(rtnl_fd, RTM_NEWROUTE, address_family(address), loops))
            continue;
        if (address_is_v4(address) || (errno != EACCES && errno != EOPNOTSUPP))
            return error_errno(error, "cannot give lo the address %s and a route",
                               address_format(address).text);
    }
    return true;
}

static void describe_end(struct nlmsghdr *request, const char *name)
{
    mnl_attr_put_strz(request, IFLA_IFNAME, name);
    mnl_attr_put_u32(request, IFLA_MTU, DEAD_END_MTU);
    mnl_attr_put_u32(request, IFLA_NUM_TX_QUEUES, 1);
    mnl_attr_put_u32(request, IFLA_NUM_RX_QUEUES, 1);
}

/* A veth pair, since loading the modules dummy and ifb would give the host interfaces too. */
void links_add_dead_end(int rtnl_fd)
{
    struct ifinfomsg link = {
        .ifi_index = DEAD_END_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    struct netlink_message message;
    struct nlmsghdr *request =
        netlink_begin(&message, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &link, sizeof(link));
    struct nlattr *info, *data, *peer;

    describe_end(request, "deadend0");
    info = mnl_attr_nest_start(request, IFLA_LINKINFO);
    mnl_attr_put_strz(request, IFLA_INFO_KIND, "veth");
    data = mnl_attr_nest_start(request, IFLA_INFO_DATA);
    peer = mnl_attr_nest_start(request, VETH_INFO_PEER);
    *(struct ifinfomsg *)mnl_nlmsg_put_extra_header(request, sizeof(link)) =
        (struct ifinfomsg){.ifi_index = DEAD_END_INDEX + 1};
    describe_end(request, "deadend1");
    mnl_attr_nest_end(request, peer);
    mnl_attr_nest_end(request, data);
    mnl_attr_nest_end(request, info);
    if (netlink_request(rtnl_fd, request, NULL, NULL) && raise_link(rtnl_fd, DEAD_END_INDEX + 1))
        change_address(rtnl_fd, RTM_NEWADDR, DEAD_END_INDEX, &sandbox_addresses[0]);
}

void links_unwire_loopback(int rtnl_fd)
{
    for (size_t i = 0; i < SANDBOX_ADDRESS_COUNT; i++)
        if (change_address(rtnl_fd, RTM_DELADDR, LOOPBACK_INDEX, &sandbox_addresses[i]))
            change_default_route(rtnl_fd, RTM_DELROUTE, address_family(&sandbox_addresses[i]),
                                 false);
}

struct query {
    unsigned index;
    void *result;
};

/* A dump is interrupted when something changes under it. Its callback then sees entries again. */
static bool dump(int rtnl_fd, uint16_t type, mnl_cb_t on_entry, struct query *query)
{
    struct ifinfomsg all = {0}; /* the longest of the fixed headers; each starts with a family */
    struct netlink_message message;
    struct nlmsghdr *request = netlink_begin(&message, type, NLM_F_DUMP, &all, sizeof(all));

    for (int tries = 1; !netlink_request(rtnl_fd, request, on_entry, query); tries++)
        if (errno != EINTR || tries == DUMP_TRIES)
            return false;
    return true;
}

static unsigned read_index(const struct nlmsghdr *header, size_t fixed_size, uint16_t type)
{
    struct cursor bytes = netlink_attribute(header, fixed_size, type);
    uint32_t index = 0;

    if (bytes.length == sizeof(index))
        memcpy(&index, bytes.data, sizeof(index));
    return index;
}

static int read_namespace(const struct nlmsghdr *header, size_t fixed_size, uint16_t type)
{
    return netlink_attribute(header, fixed_size, type).length > 0
               ? (int)read_index(header, fixed_size, type)
               : NETNSA_NSID_NOT_ASSIGNED;
}

static int on_address(const struct nlmsghdr *header, void *context)
{
    const struct ifaddrmsg *fixed = mnl_nlmsg_get_payload(header);
    const struct query *query = context;
    /* On a point-to-point link, IFA_ADDRESS is the far end's. */
    struct cursor bytes = netlink_attribute(header, sizeof(*fixed), IFA_LOCAL);
    struct address address;

    if (cursor_at_end(&bytes))
        bytes = netlink_attribute(header, sizeof(*fixed), IFA_ADDRESS);
    if ((query->index == 0 || query->index == fixed->ifa_index) &&
        address_from_bytes(bytes, &address))
        buffer_append(query->result, &address, sizeof(address));
    return MNL_CB_OK;
}

bool links_list_addresses(int rtnl_fd, unsigned index, struct buffer *addresses,
                          struct error *error)
{
    if (!dump(rtnl_fd, RTM_GETADDR, on_address, &(struct query){index, addresses}))
        return error_errno(error, "cannot list this machine's addresses");
    return !addresses->failed || error_no_memory(error);
}

static int on_link_info(const struct nlattr *attribute, void *context)
{
    struct link *link = context;

    if (mnl_attr_get_type(attribute) == IFLA_INFO_KIND)
        snprintf(link->kind, sizeof(link->kind), "%s", mnl_attr_get_str(attribute));
    return MNL_CB_OK;
}

static int on_link(const struct nlmsghdr *header, void *context)
{
    const struct ifinfomsg *fixed = mnl_nlmsg_get_payload(header);
    struct links *links = ((struct query *)context)->result;
    struct cursor info = netlink_attribute(header, sizeof(*fixed), IFLA_LINKINFO);
    struct link *link = ARRAY_PUSH(links->items, links->count);

    if (!link)
        return MNL_CB_ERROR;
    link->index = (unsigned)fixed->ifi_index;
    link->master = read_index(header, sizeof(*fixed), IFLA_MASTER);
    link->far_namespace = read_namespace(header, sizeof(*fixed), IFLA_LINK_NETNSID);
    link->is_up = fixed->ifi_flags & IFF_UP;
    snprintf(link->name, sizeof(link->name), "%.*s",
             CURSOR_PRINT(netlink_attribute(header, sizeof(*fixed), IFLA_IFNAME)));
    return cursor_at_end(&info)
               ? MNL_CB_OK
               : mnl_attr_parse_payload(info.data, info.length, on_link_info, link);
}

bool links_list(int rtnl_fd, struct links *links, struct error *error)
{
    return dump(rtnl_fd, RTM_GETLINK, on_link, &(struct query){0, links}) ||
           error_errno(error, "cannot list the interfaces");
}

void links_free(struct links *links)
{
    free(links->items);
}

bool link_may_lead_out(const struct link *link)
{
    static const char *const kinds[] = {"erspan", "gre", "gretap", "ip6gre", "ip6tnl",
                                        "ipip",   "sit", "vti",    "vti6"};

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (strcmp(link->kind, kinds[i]) == 0)
            return link->is_up;
    return link->index != LOOPBACK_INDEX && strcmp(link->kind, "bridge") != 0;
}

static int on_namespace(const struct nlmsghdr *header, void *context)
{
    *(int *)context = read_namespace(header, sizeof(struct rtgenmsg), NETNSA_NSID);
    return MNL_CB_OK;
}

bool links_may_reach(pid_t pid, bool if_ended)
{
    AUTO_CLOSE int rtnl_fd = netlink_open(NETLINK_ROUTE, 0);
    CLEANUP(links_free) struct links links = {0};
    struct netlink_message message;
    struct nlmsghdr *request =
        netlink_begin(&message, RTM_GETNSID, 0, &(struct rtgenmsg){0}, sizeof(struct rtgenmsg));
    int id = NETNSA_NSID_NOT_ASSIGNED;

    mnl_attr_put_u32(request, NETNSA_PID, (uint32_t)pid);
    /* In this order, since it is the listing that gives a namespace its id. */
    if (!links_list(rtnl_fd, &links, &(struct error){0}) ||
        !netlink_request(rtnl_fd, request, on_namespace, &id))
        return errno != ESRCH || if_ended;
    for (size_t i = 0; id != NETNSA_NSID_NOT_ASSIGNED && i < links.count; i++)
        if (links.items[i].far_namespace == id)
            return true;
    return false;
}

enum link_role links_ask_role(int fd, struct cursor name)
{
    struct ethtool_drvinfo info = {.cmd = ETHTOOL_GDRVINFO};
    struct ifreq request = {.ifr_data = (void *)&info};

    if (!cursor_to_string(name, request.ifr_name, sizeof(request.ifr_name)))
        return LINK_OTHER;
    if (ioctl(fd, SIOCETHTOOL, &request) < 0)
        return errno == ENODEV ? LINK_GONE : LINK_OTHER;
    if (strcmp(info.driver, "bridge") == 0)
        return LINK_BRIDGE;
    return strcmp(info.driver, "veth") == 0 && cursor_skip_prefix(&name, "veth") &&
                   ioctl(fd, SIOCGIFADDR, &request) < 0 &&
                   (errno == EADDRNOTAVAIL || errno == ENODEV)
               ? LINK_PORT
               : LINK_OTHER;
}

static int on_route(const struct nlmsghdr *header, void *context)
{
    const struct rtmsg *fixed = mnl_nlmsg_get_payload(header);
    const struct query *query = context;

    if (fixed->rtm_dst_len == 0 && fixed->rtm_type == RTN_UNICAST &&
        read_index(header, sizeof(*fixed), RTA_OIF) == query->index)
        *(bool *)query->result = true;
    return MNL_CB_OK;
}

bool links_has_default_route(int rtnl_fd, unsigned index, bool *found, struct error *error)
{
    *found = false;
    return dump(rtnl_fd, RTM_GETROUTE, on_route, &(struct query){index, found}) ||
           error_errno(error, "cannot list the routes");
}

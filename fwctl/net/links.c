#include "fwctl/net/links.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/if.h>

#include "fwctl/net/netlink.h"

enum {
    DUMP_TRIES = 8
};

const struct address sandbox_addresses[SANDBOX_ADDRESS_COUNT] = {
    ADDRESS_V4(192, 0, 0, 8),
    {{0xfd, 0x66, 0x77, 0x63, 0x74, 0x6c, [15] = 1}},
};

static bool raise_loopback(int route)
{
    struct ifinfomsg link = {
        .ifi_index = LOOPBACK_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    struct netlink_message message;

    return netlink_request(route, netlink_begin(&message, RTM_NEWLINK, 0, &link, sizeof(link)),
                           NULL, NULL);
}

static bool add_address(int route, const struct address *address)
{
    struct cursor bytes = address_bytes(address);
    struct ifaddrmsg fixed = {.ifa_family = (uint8_t)address_family(address),
                              .ifa_prefixlen = (uint8_t)(bytes.length * 8),
                              .ifa_flags = IFA_F_NODAD,
                              .ifa_index = LOOPBACK_INDEX};
    struct netlink_message message;
    struct nlmsghdr *request =
        netlink_begin(&message, RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, &fixed, sizeof(fixed));

    mnl_attr_put(request, IFA_LOCAL, bytes.length, bytes.data);
    return netlink_request(route, request, NULL, NULL);
}

static bool add_default_route(int route, int family)
{
    struct rtmsg fixed = {.rtm_family = (uint8_t)family,
                          .rtm_table = RT_TABLE_MAIN,
                          .rtm_protocol = RTPROT_STATIC,
                          .rtm_scope = RT_SCOPE_UNIVERSE,
                          .rtm_type = RTN_UNICAST};
    struct netlink_message message;
    struct nlmsghdr *request =
        netlink_begin(&message, RTM_NEWROUTE, NLM_F_CREATE, &fixed, sizeof(fixed));

    mnl_attr_put_u32(request, RTA_OIF, LOOPBACK_INDEX);
    return netlink_request(route, request, NULL, NULL) || errno == EEXIST;
}

bool links_wire_loopback(int route, struct error *error)
{
    if (!raise_loopback(route))
        return error_errno(error, "cannot bring lo up");
    for (size_t i = 0; i < SANDBOX_ADDRESS_COUNT; i++) {
        const struct address *address = &sandbox_addresses[i];

        if (add_address(route, address) && add_default_route(route, address_family(address)))
            continue;
        if (address_is_v4(address) || (errno != EACCES && errno != EOPNOTSUPP))
            return error_errno(error, "cannot give lo the address %s and a route",
                               address_format(address).text);
    }
    return true;
}

static int on_address(const struct nlmsghdr *header, void *addresses)
{
    /* On a point-to-point link, IFA_ADDRESS is the far end's. */
    struct cursor bytes = netlink_attribute(header, sizeof(struct ifaddrmsg), IFA_LOCAL);
    struct address address;

    if (cursor_at_end(&bytes))
        bytes = netlink_attribute(header, sizeof(struct ifaddrmsg), IFA_ADDRESS);
    if (address_from_bytes(bytes, &address))
        buffer_append(addresses, &address, sizeof(address));
    return MNL_CB_OK;
}

bool links_list_addresses(int route, struct buffer *addresses, struct error *error)
{
    struct ifaddrmsg all = {0};
    struct netlink_message message;
    struct nlmsghdr *request = netlink_begin(&message, RTM_GETADDR, NLM_F_DUMP, &all, sizeof(all));

    /* A dump is interrupted when an address changes under it. */
    for (int tries = 1; !netlink_request(route, request, on_address, addresses); tries++)
        if (errno != EINTR || tries == DUMP_TRIES)
            return error_errno(error, "cannot list this machine's addresses");
    return !addresses->failed || error_no_memory(error);
}

static int on_link(const struct nlmsghdr *header, void *names)
{
    return strings_add_text(names, netlink_attribute(header, sizeof(struct ifinfomsg), IFLA_IFNAME))
               ? MNL_CB_OK
               : MNL_CB_ERROR;
}

bool links_list_names(int route, struct strings *names, struct error *error)
{
    struct ifinfomsg all = {0};
    struct netlink_message message;

    return netlink_request(route,
                           netlink_begin(&message, RTM_GETLINK, NLM_F_DUMP, &all, sizeof(all)),
                           on_link, names) ||
           error_errno(error, "cannot list the interfaces");
}

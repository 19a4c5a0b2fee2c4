#include "fwctl/net/fence.h"

#include <errno.h>

#include "base/fd.h"
#include "fwctl/net/links.h"
#include "fwctl/net/netlink.h"
#include "fwctl/net/readback.h"

/* A fence on its way to another process. Its own two sockets follow the gate's. */
struct parcel {
    struct ruleset ruleset;
    uint8_t kinds[MESSAGE_FDS_MAX];
};

static bool open_netlink(struct fence *fence, struct error *error)
{
    fence->route = netlink_open(NETLINK_ROUTE, 0);
    fence->netfilter = fence->route < 0 ? -1 : netlink_open(NETLINK_NETFILTER, 0);
    if (fence->netfilter < 0 && errno == EPROTONOSUPPORT)
        return error_set(error, "this kernel lacks netfilter (nfnetlink, CONFIG_NF_TABLES); "
                                "WSL1 and gVisor have none, so use WSL2 or a Linux kernel");
    return fence->netfilter >= 0 || error_errno(error, "cannot open a netlink socket");
}

bool fence_wire_sandbox(struct fence *fence, const struct policy *policy, struct error *error)
{
    struct descriptors *descriptors = &fence->descriptors;

    fence->ruleset.dns_port = FENCE_DNS_PORT;
    fence->ruleset.transparent_port = FENCE_TRANSPARENT_PORT;
    return open_netlink(fence, error) && links_wire_loopback(fence->route, error) &&
           sockets_listen_on_loopback(descriptors, DESCRIPTOR_DNS_UDP, FENCE_DNS_PORT, error) &&
           sockets_listen_on_loopback(descriptors, DESCRIPTOR_DNS_TCP, FENCE_DNS_PORT, error) &&
           sockets_listen_on_loopback(descriptors, DESCRIPTOR_TRANSPARENT, FENCE_TRANSPARENT_PORT,
                                      error) &&
           sockets_listen_on_loopback(descriptors, DESCRIPTOR_EXPLICIT, FENCE_PROXY_PORT, error) &&
           sockets_watch_drops(descriptors, &fence->ruleset.log_group, error) &&
           ruleset_load(fence->netfilter, &fence->ruleset, policy, error);
}

bool fence_send(const struct fence *fence, int channel, struct error *error)
{
    struct parcel parcel = {.ruleset = fence->ruleset};
    size_t count = fence->descriptors.count;
    int fds[MESSAGE_FDS_MAX + 2];

    memcpy(parcel.kinds, fence->descriptors.kinds, count);
    memcpy(fds, fence->descriptors.fds, count * sizeof(int));
    fds[count++] = fence->netfilter;
    fds[count++] = fence->route;
    return channel_send(channel, 0, cursor_make(&parcel, sizeof(parcel)), fds, count) ||
           error_errno(error, "cannot pass the listeners out");
}

bool fence_receive(struct fence *fence, int channel, struct error *error)
{
    CLEANUP(message_close) struct message message = {0};
    struct parcel parcel;

    if (!channel_receive(channel, &message))
        return error_errno(error, "cannot receive the listeners");
    if (message.length != sizeof(parcel) || message.fd_count < 2)
        return error_set(error, "cannot receive the listeners: the message is malformed");
    memcpy(&parcel, message.data, sizeof(parcel));
    fence->ruleset = parcel.ruleset;
    fence->route = message.fds[--message.fd_count];
    fence->netfilter = message.fds[--message.fd_count];
    for (size_t i = 0; i < message.fd_count; i++)
        if (!descriptors_add(&fence->descriptors, parcel.kinds[i], fd_steal(&message.fds[i]),
                             error))
            return false;
    return true;
}

bool fence_describe(const struct fence *fence, struct buffer *json, struct error *error)
{
    CLEANUP(strings_free) struct strings interfaces = {0};
    struct table_summary table;

    if (!links_list_names(fence->route, &interfaces, error) ||
        !readback_table(fence->netfilter, RULESET_TABLE, &table, error))
        return false;
    json_open_object(json, "network");
    json_open_array(json, "interfaces");
    for (size_t i = 0; i < interfaces.count; i++)
        json_string(json, NULL, interfaces.items[i]);
    json_close_array(json);
    json_number(json, "rules", table.rule_count);
    json_string(json, "rules_hash", table.digest.text);
    json_close_object(json);
    return true;
}

void fence_close(struct fence *fence)
{
    descriptors_close(&fence->descriptors);
    fd_close(&fence->netfilter);
    fd_close(&fence->route);
}

#include "fwctl/firewall/fence.h"

#include <errno.h>

#include "base/fd.h"
#include "base/json.h"
#include "fwctl/firewall/links.h"
#include "fwctl/firewall/netlink.h"
#include "fwctl/firewall/readback.h"
#include "policies/decide.h"

enum {
    USUAL_DNS_PORT = 20053
};

bool fence_open(struct fence *fence, struct error *error)
{
    fence->rtnl_fd = netlink_open(NETLINK_ROUTE, 0);
    fence->netfilter = fence->rtnl_fd < 0 ? -1 : netlink_open(NETLINK_NETFILTER, 0);
    if (fence->netfilter < 0 && errno == EPROTONOSUPPORT)
        return error_set(error, "this kernel lacks netfilter (nfnetlink, CONFIG_NF_TABLES); "
                                "WSL1 and gVisor have none, so use WSL2 or a Linux kernel");
    return fence->netfilter >= 0 || error_errno(error, "cannot open a netlink socket");
}

static bool send_rules(const struct fence *fence, const struct policy *policy, bool is_owned,
                       bool (*send)(struct nft *, int, struct error *), struct error *error)
{
    struct table_name table = ruleset_table(fence->ruleset.interface);
    CLEANUP(nft_free) struct nft nft = {0};

    nft_begin(&nft, table.text);
    if (!fence->is_new)
        nft_remove_table(&nft);
    nft_add_table(&nft, is_owned);
    ruleset_build(&nft, &fence->ruleset, policy);
    return send(&nft, fence->netfilter, error);
}

/* Under a table name that no interface can have, since a live fence's table may have an owner. */
static bool check_shared(bool has_containers, struct error *error)
{
    CLEANUP(fence_close) struct fence fence = fence_make();

    fence.ruleset = (struct ruleset){.kind = RULESET_SHARED,
                                     .has_containers = has_containers,
                                     .interface = "/check",
                                     .dns_udp_port = 1,
                                     .dns_tcp_port = 1,
                                     .transparent_port = 1};
    return fence_open(&fence, error) && send_rules(&fence, NULL, false, nft_check, error);
}

/*
 * Connection tracking sends a client that keeps its socket to the port that it was first redirected
 * to, so one fence after another takes the same port, if that is free.
 */
static bool listen_for_queries(struct fence *fence, const char *interface, struct error *error)
{
    struct ruleset *ruleset = &fence->ruleset;

    if (ruleset->dns_udp_port == 0)
        ruleset->dns_udp_port = USUAL_DNS_PORT + (ruleset->kind == RULESET_INTERFACE);
    return sockets_listen_or_move(&fence->descriptors, DESCRIPTOR_DNS_UDP, interface,
                                  &ruleset->dns_udp_port, error);
}

/* The rules know an engine's bridge only by its name, and let everything out by it. */
static bool check_bridges(const struct fence *fence, struct error *error)
{
    CLEANUP(links_free) struct links links = {0};

    if (!links_list(fence->rtnl_fd, &links, error))
        return false;
    for (const struct link *link = links.items; link < links.items + links.count; link++) {
        bool leads_out;

        if (!ruleset_is_bridge_name(link->name))
            continue;
        if (!links_has_default_route(fence->rtnl_fd, link->index, &leads_out, error))
            return false;
        for (const struct link *port = links.items; port < links.items + links.count; port++)
            leads_out |= port->master == link->index && strcmp(port->kind, "veth") != 0;
        if (leads_out || strcmp(link->kind, "bridge") != 0)
            return error_set(error, "%s is named like an engine's bridge, but may lead outside",
                             link->name);
    }
    return true;
}

bool fence_listen(struct fence *fence, struct error *error)
{
    struct descriptors *descriptors = &fence->descriptors;
    struct ruleset *ruleset = &fence->ruleset;
    const char *interface = ruleset->interface;

    /* Whoever could change the rules could start an engine. Its containers' traffic is redirected
     * to their bridge's address: br_netfilter undoes tproxy, which could have used loopback. */
    ruleset->has_containers = fence->wants_owner && !interface[0] && check_shared(true, error);
    if (ruleset->has_containers && !check_bridges(fence, &fence->bridge_fault))
        ruleset->has_containers = false;
    if (ruleset->has_containers)
        interface = SOCKETS_EVERYWHERE;
    return listen_for_queries(fence, interface, error) &&
           sockets_listen(descriptors, DESCRIPTOR_DNS_TCP, interface, &ruleset->dns_tcp_port,
                          error) &&
           sockets_listen(descriptors, DESCRIPTOR_TRANSPARENT, interface,
                          &ruleset->transparent_port, error) &&
           sockets_open_nflog(descriptors, DESCRIPTOR_NFLOG, &ruleset->log_group, error);
}

bool fence_begin_sandbox(struct fence *fence, struct error *error)
{
    fence->ruleset = (struct ruleset){.kind = RULESET_ISLAND,
                                      .dns_udp_port = FENCE_DNS_PORT,
                                      .dns_tcp_port = FENCE_DNS_PORT,
                                      .transparent_port = FENCE_TRANSPARENT_PORT,
                                      .proxy_port = FENCE_PROXY_PORT};
    fence->is_new = true;
    if (!fence_open(fence, error) || !links_raise_loopback(fence->rtnl_fd, error) ||
        !fence_listen(fence, error))
        return false;
    fence->ruleset.diverts = sockets_take_any_address(&fence->descriptors);
    /* A socket of its own, since a notice that the other one loses counts as a denial. */
    return sockets_open_nflog(&fence->descriptors, DESCRIPTOR_REFUSALS,
                              &fence->ruleset.refusal_group, error) &&
           sockets_listen(&fence->descriptors, DESCRIPTOR_EXPLICIT, "", &fence->ruleset.proxy_port,
                          error);
}

bool fence_finish_sandbox(struct fence *fence, const struct policy *policy, struct error *error)
{
    if (!fence_load(fence, policy, error)) {
        fence->ruleset.diverts = false;
        if (!fence_load(fence, policy, error))
            return false;
    }
    fence->is_new = false;
    links_add_dead_end(fence->rtnl_fd);
    return links_wire_loopback(fence->rtnl_fd, fence->ruleset.diverts, error);
}

static bool read_rules(const struct fence *fence, struct table_summary *summary,
                       struct error *error)
{
    return readback_table(fence->netfilter, ruleset_table(fence->ruleset.interface).text, summary,
                          error);
}

bool fence_check_policy(const struct fence *fence, const struct policy *policy, struct error *error)
{
    const struct ruleset *ruleset = &fence->ruleset;
    const uint16_t taken[] = {FENCE_DNS_PORT, ruleset->transparent_port, ruleset->proxy_port};
    const struct host localhost = {.is_address = true, .address = ADDRESS_LOOPBACK_V4};

    if (!policy || ruleset->kind == RULESET_SHARED || ruleset->kind == RULESET_INTERFACE)
        return true;
    for (size_t i = 0; i < ARRAY_SIZE(taken); i++)
        if (!policy_decide(policy, &localhost, taken[i]).reason)
            return error_set(error,
                             "localhost:%u cannot be allowed, since fwctl itself uses that port "
                             "inside; move the server to another",
                             taken[i]);
    return true;
}

bool fence_load(struct fence *fence, const struct policy *policy, struct error *error)
{
    bool is_owned = fence->wants_owner;
    struct table_summary loaded;

    if (!fence_check_policy(fence, policy, error))
        return false;
    if (!send_rules(fence, policy, is_owned, nft_commit, error)) {
        if (!is_owned || error->code != EOPNOTSUPP)
            return false;
        is_owned = false;
        if (!send_rules(fence, policy, is_owned, nft_commit, error))
            return false;
    }
    fence->is_owned = is_owned;
    if (fence->ruleset.has_containers)
        sockets_admit(&fence->descriptors);
    /* No table has an empty hash, so rules that cannot be read back are loaded again. */
    fence->rules_hash = (struct digest){0};
    if (fence->wants_owner && read_rules(fence, &loaded, error) && loaded.rule_count > 0)
        fence->rules_hash = loaded.digest;
    return true;
}

bool fence_is_intact(const struct fence *fence)
{
    struct table_summary now;
    struct error error;

    return !fence->wants_owner || fence->is_owned ||
           (read_rules(fence, &now, &error) &&
            strcmp(now.digest.text, fence->rules_hash.text) == 0);
}

bool fence_remove(const struct fence *fence, const char *interface, struct error *error)
{
    struct table_name table = ruleset_table(interface);
    CLEANUP(nft_free) struct nft nft = {0};

    nft_begin(&nft, table.text);
    nft_remove_table(&nft);
    if (!nft_commit(&nft, fence->netfilter, error))
        return false;
    if (!interface[0])
        links_unwire_loopback(fence->rtnl_fd);
    return true;
}

bool fence_list_remains(struct strings *interfaces, struct error *error)
{
    CLEANUP(fence_close) struct fence fence = fence_make();
    CLEANUP(strings_free) struct strings tables = {0};

    if (!fence_open(&fence, error) || !readback_table_names(fence.netfilter, &tables, error))
        return false;
    for (size_t i = 0; i < tables.count; i++) {
        struct cursor name = cursor_from_string(tables.items[i]);

        if (cursor_skip_prefix(&name, RULESET_TABLE) &&
            (cursor_at_end(&name) || cursor_skip_prefix(&name, "-")) &&
            !strings_add_text(interfaces, name))
            return error_no_memory(error);
    }
    return true;
}

bool fence_check_shared(struct error *error)
{
    return check_shared(false, error);
}

bool fence_describe(const struct fence *fence, struct buffer *json, struct error *error)
{
    const char *only = fence->ruleset.interface;
    CLEANUP(links_free) struct links links = {0};
    struct table_summary table;

    if (!links_list(fence->rtnl_fd, &links, error) || !read_rules(fence, &table, error))
        return false;
    json_open_object(json, "network");
    json_open_array(json, "interfaces");
    for (size_t i = 0; i < links.count; i++)
        if (links.items[i].is_up && (!only[0] || strcmp(only, links.items[i].name) == 0))
            json_add_string(json, NULL, links.items[i].name);
    json_close_array(json);
    json_add_number(json, "rules", table.rule_count);
    json_add_string(json, "rules_hash", table.digest.text);
    json_close_object(json);
    return true;
}

void fence_close(struct fence *fence)
{
    descriptors_close(&fence->descriptors);
    fd_close(&fence->netfilter);
    fd_close(&fence->rtnl_fd);
}

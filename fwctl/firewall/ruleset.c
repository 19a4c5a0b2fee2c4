/*
 * Each ruleset has a NAT chain that redirects DNS and TCP to the gate, and filter chains that
 * reject whatever was not redirected.
 *
 * Replies on connections that came in must pass, but connection tracking cannot be trusted to say
 * which those are. It takes up a connection older than itself from whichever packet it sees first;
 * and any user can send over loopback from somebody else's IPv6 address, and then "reply" to that.
 * So we mark the connections that we saw opened from outside, and the gate's own, and nothing else
 * may leave: not even the kernel's ICMP errors, which quote the packet that caused them.
 */
#include "fwctl/firewall/ruleset.h"

#include <linux/netfilter.h>
#include <netinet/icmp6.h>
#include <stdio.h>

#include "dns/resolver.h"
#include "fwctl/firewall/links.h"
#include "policies/rule.h"

enum {
    DNS_PORT = 53,
    DHCP_SERVER_PORT = 67,
    DHCPV6_SERVER_PORT = 547,
    FIRST_EPHEMERAL_PORT = 32768,
    MLDV2_LISTENER_REPORT = 143,
    FORGERY_PRIORITY = -450, /* before fragments are joined, at -400 */
    UNTRACK_PRIORITY = -300, /* before connection tracking, at -200 */
    CAPTURE_PRIORITY = -110, /* before anybody's destination NAT, at -100 */
    FENCE_PRIORITY = 0,
    ONE_ADDRESS = 128,
    MARK = 0x66776374,
};

static const struct prefix loopback_v4 = {ADDRESS_V4(127, 0, 0, 0), ADDRESS_V4_PREFIX_LENGTH + 8};
static const struct prefix localhosts[] = {{ADDRESS_LOOPBACK_V4, ONE_ADDRESS},
                                           {ADDRESS_LOOPBACK_V6, ONE_ADDRESS}};

/*
 * The bridges of Docker and Podman, which lead only to containers. Docker calls a network's "br-"
 * and twelve digits; one such as br0 or br-lan may lead outside.
 */
static const struct bridge {
    const char *prefix;
    size_t length;
} bridges[] = {{"docker", 7}, {"br-", 15}, {"podman", 7}, {"cni-podman", 11}};

bool ruleset_is_bridge_name(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(bridges); i++)
        if (strlen(name) >= bridges[i].length &&
            strncmp(name, bridges[i].prefix, strlen(bridges[i].prefix)) == 0)
            return true;
    return false;
}

struct table_name ruleset_table(const char *interface)
{
    struct table_name name;

    snprintf(name.text, sizeof(name.text), RULESET_TABLE "%s%s", interface[0] ? "-" : "",
             interface);
    return name;
}

/* Begins a rule for the workload's packets. On an interface, the chains see the host's too. */
static struct nft *workload(struct nft *nft, const struct ruleset *ruleset)
{
    if (ruleset->kind == RULESET_INTERFACE)
        nft_if_in_by(nft, ruleset->interface);
    return nft;
}

static void accept_to(struct nft *nft, const struct prefix *destination)
{
    nft_if_to(nft, destination);
    nft_then_accept(nft);
}

static struct nft *by_bridge(struct nft *nft, enum nft_way way, const struct bridge *bridge)
{
    nft_if_named_like(nft, way, bridge->prefix, bridge->length);
    return nft;
}

static void accept_to_containers(struct nft *nft, const struct ruleset *ruleset, enum nft_way way)
{
    for (size_t i = 0; ruleset->has_containers && i < ARRAY_SIZE(bridges); i++)
        nft_then_accept(by_bridge(nft, way, &bridges[i]));
}

/* What was redirected is addressed to loopback by now, though its interface has not changed. */
static void accept_local(struct nft *nft, const struct ruleset *ruleset)
{
    accept_to(nft, &loopback_v4);
    accept_to(nft, &localhosts[1]);
    if (ruleset->kind == RULESET_ISLAND) {
        for (size_t i = 0; i < SANDBOX_ADDRESS_COUNT; i++)
            accept_to(nft, &(struct prefix){sandbox_addresses[i], ONE_ADDRESS});
    } else {
        nft_if_out_by(nft, "lo");
        nft_then_accept(nft);
    }
    accept_to_containers(nft, ruleset, NFT_WAY_OUT);
}

static void accept_port(struct nft *nft, uint8_t protocol, uint16_t port)
{
    nft_if_port(nft, protocol, port);
    nft_then_accept(nft);
}

static void accept_replies(struct nft *nft, const struct ruleset *ruleset)
{
    nft_if_reply(workload(nft, ruleset));
    nft_if_marked(nft, MARK);
    nft_then_accept(nft);
}

/* Begins a rule for packets on their way to the workload, on a connection that it did not open. */
static struct nft *inbound(struct nft *nft, const struct ruleset *ruleset)
{
    if (ruleset->kind == RULESET_INTERFACE)
        nft_if_out_by(nft, ruleset->interface);
    else
        nft_if_not_in_by(nft, "lo");
    nft_if_original(nft);
    return nft;
}

/* UDP has no SYN. A client's socket has an ephemeral port, and a published server's has not. */
static void mark_inbound(struct nft *nft, const struct ruleset *ruleset, unsigned hook)
{
    nft_add_chain(nft, "inbound", NFT_CHAIN_OPEN, hook, FENCE_PRIORITY);
    nft_if_opens_tcp(inbound(nft, ruleset));
    nft_then_mark(nft, MARK);
    nft_if_port_below(inbound(nft, ruleset), IPPROTO_UDP, FIRST_EPHEMERAL_PORT);
    nft_then_mark(nft, MARK);
    nft_if_translated(inbound(nft, ruleset));
    nft_if_protocol(nft, IPPROTO_UDP);
    nft_then_mark(nft, MARK);
    nft_if_protocol(inbound(nft, ruleset), IPPROTO_ICMP);
    nft_then_mark(nft, MARK);
    nft_if_protocol(inbound(nft, ruleset), IPPROTO_ICMPV6);
    nft_then_mark(nft, MARK);
}

/* Multicast listeners, routers and neighbours: what a link needs for IP to work on it. */
static void settle_discovery(struct nft *nft, const struct ruleset *ruleset,
                             void (*then)(struct nft *))
{
    nft_if_icmpv6_type(workload(nft, ruleset), MLD_LISTENER_QUERY, ND_NEIGHBOR_ADVERT);
    then(nft);
    nft_if_icmpv6_type(workload(nft, ruleset), MLDV2_LISTENER_REPORT, MLDV2_LISTENER_REPORT);
    then(nft);
    nft_if_protocol(workload(nft, ruleset), IPPROTO_IGMP);
    then(nft);
}

/* It comes from ::, for a new address. */
static void accept_first_discovery(struct nft *nft, const struct ruleset *ruleset)
{
    nft_if_to(workload(nft, ruleset), &(struct prefix){{{0xff, 0x02}}, 16});
    nft_if_icmpv6_type(nft, MLD_LISTENER_QUERY, MLDV2_LISTENER_REPORT);
    nft_then_accept(nft);
}

/* A redirect finds the listener's address for itself, in either family. */
static void then_redirect(struct nft *nft, const struct endpoint *listener)
{
    nft_then_redirect(nft, listener->port);
}

static void capture_dns(struct nft *nft, const struct ruleset *ruleset)
{
    if (ruleset->dns_udp_port == 0)
        return;
    nft_if_port(workload(nft, ruleset), IPPROTO_UDP, DNS_PORT);
    nft_then_redirect(nft, ruleset->dns_udp_port);
    nft_if_port(workload(nft, ruleset), IPPROTO_TCP, DNS_PORT);
    nft_then_redirect(nft, ruleset->dns_tcp_port);
}

static void capture_tcp(struct nft *nft, const struct ruleset *ruleset)
{
    nft_if_protocol(workload(nft, ruleset), IPPROTO_TCP);
    nft_then_redirect(nft, ruleset->transparent_port);
}

/*
 * A port that the policy opens on the host's loopback takes the place of the sandbox's own. If a
 * name has that port too, it may lead anywhere in 127.0.0.0/8, as a Debian host's does to
 * 127.0.1.1.
 */
static void capture_localhost(struct nft *nft, const struct ruleset *ruleset,
                              const struct network_policy *network,
                              void (*then)(struct nft *, const struct endpoint *))
{
    uint8_t name_ports[(UINT16_MAX + 1) / NBBY] = {0};

    for (size_t i = 0; i < network->allow_count; i++) {
        struct port_list ports = rule_ports(&network->allow[i]);

        while (rule_is_for_names(&network->allow[i]) && ports.count-- > 0)
            setbit(name_ports, ports.items[ports.count]);
    }
    for (const struct rule *rule = network->allow; rule < network->allow + network->allow_count;
         rule++) {
        for (size_t i = 0; rule->kind == RULE_LOCALHOST && i < rule->port_count; i++) {
            for (size_t family = 0; family < ARRAY_SIZE(localhosts); family++) {
                nft_if_to(nft, family == 0 && isset(name_ports, rule->ports[i])
                                   ? &loopback_v4
                                   : &localhosts[family]);
                nft_if_port(nft, IPPROTO_TCP, rule->ports[i]);
                then(nft,
                     &(struct endpoint){localhosts[family].address, ruleset->transparent_port});
            }
        }
    }
}

typedef void match(struct nft *nft, const struct ruleset *ruleset);

static void log_and_reject(struct nft *nft, const struct ruleset *ruleset, match *only)
{
    only(nft, ruleset);
    nft_then_log(nft, ruleset->log_group);
    only(nft, ruleset);
    nft_if_protocol(nft, IPPROTO_TCP);
    nft_then_reset(nft);
    only(nft, ruleset);
    nft_then_reject(nft);
}

static void if_workload(struct nft *nft, const struct ruleset *ruleset)
{
    workload(nft, ruleset);
}

static void if_program(struct nft *nft, UNUSED const struct ruleset *ruleset)
{
    nft_if_any_uid(nft);
}

/* Docker's resolver listens on a random port of its address, and a NAT rule leads port 53 there. */
static void if_to_docker(struct nft *nft, UNUSED const struct ruleset *ruleset)
{
    nft_if_to(nft, &(struct prefix){DOCKER_RESOLVER, ONE_ADDRESS});
    nft_if_any_uid(nft);
}

/* A flow that began before the rules did is not redirected, and may lead to a local resolver. */
static void if_udp_dns(struct nft *nft, UNUSED const struct ruleset *ruleset)
{
    nft_if_port(nft, IPPROTO_UDP, DNS_PORT);
}

static void if_tcp_dns(struct nft *nft, UNUSED const struct ruleset *ruleset)
{
    nft_if_port(nft, IPPROTO_TCP, DNS_PORT);
    nft_if_any_uid(nft);
}

static void capture_output(struct nft *nft, const struct ruleset *ruleset,
                           const struct policy *policy)
{
    nft_add_chain(nft, "capture", NFT_CHAIN_NAT, NF_INET_LOCAL_OUT, CAPTURE_PRIORITY);
    if (ruleset->kind == RULESET_SHARED) {
        nft_if_uid(nft, ruleset->gate_uid);
        nft_then_accept(nft);
    }
    capture_dns(nft, ruleset);
    if (ruleset->kind != RULESET_SHARED && policy)
        capture_localhost(nft, ruleset, &policy->network, then_redirect);
    accept_local(nft, ruleset);
    capture_tcp(nft, ruleset);
}

/*
 * Spares the busy ports connection tracking and NAT: their packets come back in by lo, and tproxy
 * hands them to the gate as they are. The gate's socket then holds that port in the sandbox, so
 * this is only for ports that the workload could not listen on anyway.
 */
static void divert_low_ports(struct nft *nft, const struct ruleset *ruleset,
                             const struct policy *policy)
{
    static const uint8_t protocols[] = {IPPROTO_TCP, IPPROTO_UDP};
    uint16_t limit = ruleset->transparent_port;

    nft_add_chain(nft, "untracked", NFT_CHAIN_OPEN, NF_INET_LOCAL_OUT, UNTRACK_PRIORITY);
    for (size_t i = 0; i < ARRAY_SIZE(protocols); i++) {
        nft_if_source_port_below(nft, protocols[i], limit);
        nft_then_untrack(nft);
        nft_if_port_below(nft, protocols[i], limit);
        nft_then_untrack(nft);
    }
    nft_add_chain(nft, "divert", NFT_CHAIN_OPEN, NF_INET_PRE_ROUTING, CAPTURE_PRIORITY);
    for (size_t i = 0; i < ARRAY_SIZE(protocols); i++) {
        nft_if_source_port_below(nft, protocols[i], limit); /* the gate's replies */
        nft_then_accept(nft);
    }
    for (size_t family = 0; family < ARRAY_SIZE(localhosts); family++) {
        nft_if_port(nft, IPPROTO_UDP, DNS_PORT);
        nft_then_divert(nft, &(struct endpoint){localhosts[family].address, ruleset->dns_udp_port});
        nft_if_port(nft, IPPROTO_TCP, DNS_PORT);
        nft_then_divert(nft, &(struct endpoint){localhosts[family].address, ruleset->dns_tcp_port});
    }
    capture_localhost(nft, ruleset, &policy->network, nft_then_divert);
    accept_local(nft, ruleset);
    for (size_t family = 0; family < ARRAY_SIZE(localhosts); family++) {
        nft_if_port_below(nft, IPPROTO_TCP, limit);
        nft_then_divert(nft,
                        &(struct endpoint){localhosts[family].address, ruleset->transparent_port});
    }
}

static void fence_island(struct nft *nft, const struct ruleset *ruleset)
{
    nft_add_chain(nft, "fence", NFT_CHAIN_CLOSED, NF_INET_LOCAL_OUT, FENCE_PRIORITY);
    if (ruleset->refusal_group) {
        nft_if_refuses_tcp(nft);
        nft_then_log(nft, ruleset->refusal_group);
    }
    if (ruleset->diverts) {
        nft_if_port_below(nft, IPPROTO_TCP, ruleset->transparent_port);
        nft_then_accept(nft);
        accept_port(nft, IPPROTO_UDP, DNS_PORT);
    }
    accept_local(nft, ruleset);
    if (ruleset->has_containers) {
        log_and_reject(nft, ruleset, if_program);
        settle_discovery(nft, ruleset, nft_then_drop); /* the kernel's, on each new veth */
    }
    log_and_reject(nft, ruleset, if_workload);
}

static void fence_namespace(struct nft *nft, const struct ruleset *ruleset)
{
    nft_add_chain(nft, "fence", NFT_CHAIN_CLOSED, NF_INET_LOCAL_OUT, FENCE_PRIORITY);
    if (ruleset->kind == RULESET_SHARED) {
        nft_if_uid(nft, ruleset->gate_uid);
        nft_if_opens_tcp(nft);
        nft_then_mark(nft, MARK);
        nft_if_uid(nft, ruleset->gate_uid);
        nft_then_accept(nft);
    }
    log_and_reject(nft, ruleset, if_to_docker);
    log_and_reject(nft, ruleset, if_udp_dns);
    log_and_reject(nft, ruleset, if_tcp_dns);
    accept_local(nft, ruleset);
    accept_replies(nft, ruleset);
    log_and_reject(nft, ruleset, if_program);
    /* What is left is the kernel's: the last packets of closed sockets, and neighbour discovery. */
    nft_if_marked(nft, MARK);
    nft_then_accept(nft);
    settle_discovery(nft, ruleset, nft_then_accept);

    mark_inbound(nft, ruleset, NF_INET_LOCAL_IN);
}

/*
 * A container on a bridge of this namespace reaches the others, this namespace and the gate. The
 * gate listens on every address for them, so nobody else may come in to its ports.
 */
static void capture_containers(struct nft *nft, const struct ruleset *ruleset)
{
    const struct {
        uint8_t protocol;
        uint16_t port, listener;
    } captures[] = {{IPPROTO_UDP, DNS_PORT, ruleset->dns_udp_port},
                    {IPPROTO_TCP, DNS_PORT, ruleset->dns_tcp_port},
                    {IPPROTO_TCP, 0, ruleset->transparent_port}};

    /* Replies and ICMP errors go to the source address, and would carry data there. */
    nft_add_chain(nft, "forged", NFT_CHAIN_OPEN, NF_INET_PRE_ROUTING, FORGERY_PRIORITY);
    accept_first_discovery(nft, ruleset);
    for (size_t i = 0; i < ARRAY_SIZE(bridges); i++) {
        nft_if_source_is_elsewhere(by_bridge(nft, NFT_WAY_IN, &bridges[i]));
        nft_then_log(nft, ruleset->log_group);
        nft_if_source_is_elsewhere(by_bridge(nft, NFT_WAY_IN, &bridges[i]));
        nft_then_drop(nft);
    }

    /* After a fence of `up --interface`, which keeps its guests. */
    nft_add_chain(nft, "containers", NFT_CHAIN_NAT, NF_INET_PRE_ROUTING, CAPTURE_PRIORITY + 1);
    for (size_t i = 0; i < ARRAY_SIZE(captures); i++) {
        if (!captures[i].port) {
            nft_if_to_own_address(nft);
            nft_then_accept(nft);
            accept_to_containers(nft, ruleset, NFT_WAY_ROUTED);
        }
        for (size_t j = 0; captures[i].listener && j < ARRAY_SIZE(bridges); j++) {
            by_bridge(nft, NFT_WAY_IN, &bridges[j]);
            if (captures[i].port)
                nft_if_port(nft, captures[i].protocol, captures[i].port);
            else
                nft_if_protocol(nft, captures[i].protocol);
            nft_then_redirect(nft, captures[i].listener);
        }
    }

    nft_add_chain(nft, "listeners", NFT_CHAIN_OPEN, NF_INET_LOCAL_IN, FENCE_PRIORITY);
    nft_if_in_by(nft, "lo");
    nft_then_accept(nft);
    for (size_t i = 0; i < ARRAY_SIZE(bridges); i++) {
        nft_if_translated(by_bridge(nft, NFT_WAY_IN, &bridges[i]));
        nft_then_accept(nft);
    }
    for (size_t i = 0; i < ARRAY_SIZE(captures); i++) {
        nft_if_port(nft, captures[i].protocol, captures[i].listener);
        nft_then_drop(nft);
    }
}

/* Nothing is forwarded but to a container, and the replies from a port that it publishes. */
static void fence_forwarded(struct nft *nft, const struct ruleset *ruleset)
{
    nft_add_chain(nft, "forwarded", NFT_CHAIN_CLOSED, NF_INET_FORWARD, FENCE_PRIORITY);
    for (size_t i = 0; ruleset->has_containers && i < ARRAY_SIZE(bridges); i++) {
        nft_if_translated(inbound(by_bridge(nft, NFT_WAY_OUT, &bridges[i]), ruleset));
        nft_then_mark(nft, MARK);
        accept_replies(by_bridge(nft, NFT_WAY_IN, &bridges[i]), ruleset);
    }
    accept_to_containers(nft, ruleset, NFT_WAY_OUT);
    log_and_reject(nft, ruleset, if_workload);
}

static void fence_host_from_guests(struct nft *nft, const struct ruleset *ruleset)
{
    nft_add_chain(nft, "to_host", NFT_CHAIN_OPEN, NF_INET_LOCAL_IN, FENCE_PRIORITY);
    accept_port(workload(nft, ruleset), IPPROTO_TCP, ruleset->transparent_port);
    accept_port(workload(nft, ruleset), IPPROTO_UDP, ruleset->dns_udp_port);
    accept_port(workload(nft, ruleset), IPPROTO_TCP, ruleset->dns_tcp_port);
    accept_port(workload(nft, ruleset), IPPROTO_TCP, ruleset->proxy_port);
    accept_port(workload(nft, ruleset), IPPROTO_UDP, DHCP_SERVER_PORT);
    accept_port(workload(nft, ruleset), IPPROTO_UDP, DHCPV6_SERVER_PORT);
    settle_discovery(nft, ruleset, nft_then_accept);
    accept_replies(nft, ruleset);
    log_and_reject(nft, ruleset, if_workload);
}

/*
 * Whatever this machine answers, or rejects, goes to the source address, and an ICMP error quotes
 * the packet. One such error, about IPv6's hop-by-hop options, is sent before any rule sees its
 * cause.
 */
static void stop_forged_sources(struct nft *nft, const struct ruleset *ruleset)
{
    nft_add_chain(nft, "forged", NFT_CHAIN_OPEN, NF_INET_PRE_ROUTING, FORGERY_PRIORITY);
    accept_first_discovery(nft, ruleset);
    nft_if_source_is_elsewhere(workload(nft, ruleset));
    nft_then_log(nft, ruleset->log_group);
    nft_if_source_is_elsewhere(workload(nft, ruleset));
    nft_then_drop(nft);

    nft_add_chain(nft, "quoted", NFT_CHAIN_OPEN, NF_INET_LOCAL_OUT, FENCE_PRIORITY);
    nft_if_icmpv6_type(nft, ICMP6_PARAM_PROB, ICMP6_PARAM_PROB);
    nft_then_drop(nft);
}

static void fence_interface(struct nft *nft, const struct ruleset *ruleset)
{
    stop_forged_sources(nft, ruleset);
    nft_add_chain(nft, "capture", NFT_CHAIN_NAT, NF_INET_PRE_ROUTING, CAPTURE_PRIORITY);
    capture_dns(nft, ruleset);
    for (size_t i = 0; i < ruleset->proxy_address_count; i++) {
        nft_if_to(workload(nft, ruleset),
                  &(struct prefix){ruleset->proxy_addresses[i], ONE_ADDRESS});
        accept_port(nft, IPPROTO_TCP, ruleset->proxy_port);
    }
    capture_tcp(nft, ruleset);

    fence_host_from_guests(nft, ruleset);

    nft_add_chain(nft, "forwarded", NFT_CHAIN_OPEN, NF_INET_FORWARD, FENCE_PRIORITY);
    settle_discovery(nft, ruleset, nft_then_drop); /* a bridge may show us what it floods */
    accept_replies(nft, ruleset);
    log_and_reject(nft, ruleset, if_workload);

    mark_inbound(nft, ruleset, NF_INET_POST_ROUTING);
}

void ruleset_build(struct nft *nft, const struct ruleset *ruleset, const struct policy *policy)
{
    if (ruleset->kind == RULESET_INTERFACE) {
        fence_interface(nft, ruleset);
        return;
    }
    capture_output(nft, ruleset, policy);
    if (ruleset->diverts)
        divert_low_ports(nft, ruleset, policy);
    if (ruleset->kind == RULESET_ISLAND)
        fence_island(nft, ruleset);
    else
        fence_namespace(nft, ruleset);
    if (ruleset->has_containers)
        capture_containers(nft, ruleset);
    if (ruleset->has_containers || ruleset->kind != RULESET_ISLAND)
        fence_forwarded(nft, ruleset);
}

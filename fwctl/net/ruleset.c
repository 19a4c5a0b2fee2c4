#include "fwctl/net/ruleset.h"

#include <linux/netfilter.h>

#include "fwctl/net/links.h"
#include "fwctl/net/nft.h"

enum {
    DNS_PORT = 53,
    CAPTURE_PRIORITY = -110, /* before anybody's destination NAT, at -100 */
    FENCE_PRIORITY = 0,
    ONE_ADDRESS = 128,
};

static const struct prefix loopback_v4 = {ADDRESS_V4(127, 0, 0, 0), ADDRESS_V4_PREFIX_LENGTH + 8};
static const struct prefix localhosts[] = {{ADDRESS_LOOPBACK_V4, ONE_ADDRESS},
                                           {ADDRESS_LOOPBACK_V6, ONE_ADDRESS}};

static void accept_to(struct nft *nft, const struct prefix *destination)
{
    nft_if_to(nft, destination);
    nft_then_accept(nft);
}

static void accept_local(struct nft *nft)
{
    accept_to(nft, &loopback_v4);
    accept_to(nft, &localhosts[1]);
    for (size_t i = 0; i < SANDBOX_ADDRESS_COUNT; i++)
        accept_to(nft, &(struct prefix){sandbox_addresses[i], ONE_ADDRESS});
}

static void capture_dns(struct nft *nft, const struct ruleset *ruleset)
{
    nft_if_port(nft, IPPROTO_UDP, DNS_PORT);
    nft_then_redirect(nft, ruleset->dns_port);
    nft_if_port(nft, IPPROTO_TCP, DNS_PORT);
    nft_then_redirect(nft, ruleset->dns_port);
}

/* A port that the policy opens on the host's loopback takes the place of the sandbox's own. */
static void capture_localhost(struct nft *nft, const struct ruleset *ruleset,
                              const struct network_policy *network)
{
    for (const struct rule *rule = network->allow; rule < network->allow + network->allow_count;
         rule++) {
        for (size_t i = 0; rule->kind == RULE_LOCALHOST && i < rule->port_count; i++) {
            for (size_t family = 0; family < ARRAY_SIZE(localhosts); family++) {
                nft_if_to(nft, &localhosts[family]);
                nft_if_port(nft, IPPROTO_TCP, rule->ports[i]);
                nft_then_redirect(nft, ruleset->transparent_port);
            }
        }
    }
}

static void log_and_reject(struct nft *nft, const struct ruleset *ruleset)
{
    nft_then_log(nft, ruleset->log_group);
    nft_if_protocol(nft, IPPROTO_TCP);
    nft_then_reset(nft);
    nft_then_reject(nft);
}

bool ruleset_load(int netfilter, const struct ruleset *ruleset, const struct policy *policy,
                  struct error *error)
{
    CLEANUP(nft_free) struct nft nft = {0};

    nft_begin(&nft, RULESET_TABLE);
    nft_add_table(&nft);

    nft_add_chain(&nft, "capture", NFT_CHAIN_NAT, NF_INET_LOCAL_OUT, CAPTURE_PRIORITY);
    capture_dns(&nft, ruleset);
    capture_localhost(&nft, ruleset, &policy->network);
    accept_local(&nft);
    nft_if_protocol(&nft, IPPROTO_TCP);
    nft_then_redirect(&nft, ruleset->transparent_port);

    /* What was redirected is addressed to loopback by now. */
    nft_add_chain(&nft, "fence", NFT_CHAIN_FILTER, NF_INET_LOCAL_OUT, FENCE_PRIORITY);
    accept_local(&nft);
    log_and_reject(&nft, ruleset);
    return nft_commit(&nft, netfilter, error);
}

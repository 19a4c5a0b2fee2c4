/*
 * Builds one inet table of nftables as a single batch, which the kernel applies whole or not at
 * all. A rule is any number of nft_if_ calls, and then one nft_then_ call. Failures are sticky, and
 * nft_commit reports them.
 *
 * The expressions used are meta, payload, bitwise, cmp, immediate, ct, notrack, fib, redir, tproxy,
 * log and reject.
 */
#pragma once

#include "base/address.h"
#include "base/buffer.h"
#include "base/error.h"

struct nft {
    const char *table;
    const char *chain;
    struct nftnl_rule *rule; /* the one being built */
    const char *feature;     /* the least common thing that it asks of the kernel */
    struct buffer batch;
    const char **features; /* for each message of the batch, by sequence number */
    size_t message_count;
    bool failed;
};

enum nft_chain_type {
    NFT_CHAIN_NAT,    /* accepts what no rule takes */
    NFT_CHAIN_CLOSED, /* a filter that drops what no rule takes */
    NFT_CHAIN_OPEN,   /* a filter that accepts it */
};

void nft_begin(struct nft *nft, const char *table);
void nft_free(struct nft *nft);

/* If it exists. The kernel frees a table only after an RCU grace period, which a close waits for.
 */
void nft_remove_table(struct nft *nft);

/*
 * An owned table can be changed only through the socket that loaded it, and stays when that closes.
 * Before Linux 6.9, a batch that asks for one fails with EOPNOTSUPP.
 */
void nft_add_table(struct nft *nft, bool is_owned);

/* Rules go into the latest chain. `hook` is an NF_INET_ constant. */
void nft_add_chain(struct nft *nft, const char *name, enum nft_chain_type type, unsigned hook,
                   int priority);

void nft_if_protocol(struct nft *nft, uint8_t protocol);
void nft_if_port(struct nft *nft, uint8_t protocol, uint16_t port);
void nft_if_to(struct nft *nft, const struct prefix *destination);
void nft_if_port_below(struct nft *nft, uint8_t protocol, uint16_t port);
void nft_if_source_port_below(struct nft *nft, uint8_t protocol, uint16_t port);
void nft_if_icmpv6_type(struct nft *nft, uint8_t first, uint8_t last);
void nft_if_opens_tcp(struct nft *nft);
void nft_if_refuses_tcp(struct nft *nft); /* the answer to a SYN for a port with no listener */
void nft_if_not_in_by(struct nft *nft, const char *interface);
void nft_if_source_is_elsewhere(
    struct nft *nft); /* no route to it leaves by the way that it came */
void nft_if_in_by(struct nft *nft, const char *interface);
void nft_if_out_by(struct nft *nft, const char *interface);
void nft_if_to_own_address(struct nft *nft);

enum nft_way {
    NFT_WAY_IN,
    NFT_WAY_OUT,
    NFT_WAY_ROUTED, /* the way out, before the packet has been routed */
};

/* That interface's name starts with `prefix`, and has `length` characters or more. */
void nft_if_named_like(struct nft *nft, enum nft_way way, const char *prefix, size_t length);

/* Both fail for a packet with no open file behind it: the kernel's own, or a closed socket's. */
void nft_if_uid(struct nft *nft, uid_t uid);
void nft_if_any_uid(struct nft *nft);

/* Of the packet's connection. */
void nft_if_original(struct nft *nft);
void nft_if_reply(struct nft *nft);
void nft_if_translated(struct nft *nft);
void nft_if_marked(struct nft *nft, uint32_t mark);

void nft_then_accept(struct nft *nft);
void nft_then_drop(struct nft *nft);
void nft_then_untrack(struct nft *nft);             /* and accept */
void nft_then_mark(struct nft *nft, uint32_t mark); /* and go on to the next rule */
void nft_then_redirect(struct nft *nft, uint16_t port);
void nft_then_divert(struct nft *nft, const struct endpoint *listener); /* unchanged; and accept */
void nft_then_log(struct nft *nft, uint16_t group); /* and go on to the next rule */
void nft_then_reject(struct nft *nft);
void nft_then_reset(struct nft *nft); /* after nft_if_protocol(IPPROTO_TCP) */

/* For the nft_then_ functions. `feature`, unless NULL, is what the action asks of the kernel. */
void nft_end_rule(struct nft *nft, const char *feature);

/* `netfilter` is a NETLINK_NETFILTER socket. An error names the feature that the kernel lacks. */
bool nft_commit(struct nft *nft, int netfilter, struct error *error);

/* Has the kernel check the batch, and then throw it away. */
bool nft_check(struct nft *nft, int netfilter, struct error *error);

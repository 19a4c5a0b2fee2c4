/* The matches and actions that rules are made of. */
#include "fwctl/firewall/nft.h"

#include <stdio.h> /* libnftnl/expr.h needs it first */

#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/tcp.h>

enum {
    V4_DESTINATION_OFFSET = 16,
    V6_DESTINATION_OFFSET = 24,
    SOURCE_PORT_OFFSET = 0,
    DESTINATION_PORT_OFFSET = 2,
    TCP_SEQUENCE_OFFSET = 4,
    TCP_FLAGS_OFFSET = 13,
    DIRECTION_REPLY = 1,
};

static const char tracking[] = "connection tracking with marks (nft_ct, CONFIG_NF_CONNTRACK_MARK)";

/* An attribute of an expression. A list of them ends with a zeroed one. */
struct setting {
    uint16_t attribute;
    const void *data;
    size_t size;
};

#define NUMBER(attribute, value) ((struct setting){attribute, &(uint32_t){value}, sizeof(uint32_t)})
#define BYTES(attribute, bytes)  ((struct setting){attribute, (bytes).data, (bytes).length})
#define EXPRESS(nft, name, ...)  express(nft, name, (struct setting[]){__VA_ARGS__, {0}})

static void express(struct nft *nft, const char *name, const struct setting *settings)
{
    struct nftnl_expr *expression;

    nft->rule = nft->rule ?: nftnl_rule_alloc();
    expression = nft->rule ? nftnl_expr_alloc(name) : NULL;
    if (!expression) {
        nft->failed = true;
        return;
    }
    for (; settings->data; settings++)
        nft->failed |= nftnl_expr_set(expression, settings->attribute, settings->data,
                                      (uint32_t)settings->size) < 0;
    nftnl_rule_add_expr(nft->rule, expression);
}

static void compare(struct nft *nft, enum nft_cmp_ops operation, struct cursor value)
{
    EXPRESS(nft, "cmp", NUMBER(NFTNL_EXPR_CMP_SREG, NFT_REG_1),
            NUMBER(NFTNL_EXPR_CMP_OP, operation), BYTES(NFTNL_EXPR_CMP_DATA, value));
}

static void mask(struct nft *nft, struct cursor bits)
{
    static const struct address zeros;

    EXPRESS(nft, "bitwise", NUMBER(NFTNL_EXPR_BITWISE_SREG, NFT_REG_1),
            NUMBER(NFTNL_EXPR_BITWISE_DREG, NFT_REG_1), NUMBER(NFTNL_EXPR_BITWISE_LEN, bits.length),
            BYTES(NFTNL_EXPR_BITWISE_MASK, bits),
            BYTES(NFTNL_EXPR_BITWISE_XOR, cursor_make(&zeros, bits.length)));
}

static void load_meta(struct nft *nft, enum nft_meta_keys key)
{
    EXPRESS(nft, "meta", NUMBER(NFTNL_EXPR_META_KEY, key), NUMBER(NFTNL_EXPR_META_DREG, NFT_REG_1));
}

static void if_meta(struct nft *nft, enum nft_meta_keys key, struct cursor value)
{
    load_meta(nft, key);
    compare(nft, NFT_CMP_EQ, value);
}

static void load_connection(struct nft *nft, enum nft_ct_keys key)
{
    EXPRESS(nft, "ct", NUMBER(NFTNL_EXPR_CT_KEY, key), NUMBER(NFTNL_EXPR_CT_DREG, NFT_REG_1));
    nft->feature = tracking;
}

static void load_payload(struct nft *nft, enum nft_payload_bases base, unsigned offset, size_t size)
{
    EXPRESS(nft, "payload", NUMBER(NFTNL_EXPR_PAYLOAD_BASE, base),
            NUMBER(NFTNL_EXPR_PAYLOAD_OFFSET, offset), NUMBER(NFTNL_EXPR_PAYLOAD_LEN, size),
            NUMBER(NFTNL_EXPR_PAYLOAD_DREG, NFT_REG_1));
}

void nft_if_protocol(struct nft *nft, uint8_t protocol)
{
    if_meta(nft, NFT_META_L4PROTO, cursor_make(&protocol, 1));
}

void nft_if_port(struct nft *nft, uint8_t protocol, uint16_t port)
{
    nft_if_protocol(nft, protocol);
    load_payload(nft, NFT_PAYLOAD_TRANSPORT_HEADER, DESTINATION_PORT_OFFSET, sizeof(port));
    compare(nft, NFT_CMP_EQ, cursor_make(&(uint16_t){htons(port)}, sizeof(port)));
}

void nft_if_to(struct nft *nft, const struct prefix *destination)
{
    bool is_v4 = address_is_v4(&destination->address);
    struct cursor bytes = address_bytes(&destination->address), bits;
    struct address ones;
    struct prefix netmask;

    if_meta(nft, NFT_META_NFPROTO, cursor_make(&(uint8_t){is_v4 ? NFPROTO_IPV4 : NFPROTO_IPV6}, 1));
    load_payload(nft, NFT_PAYLOAD_NETWORK_HEADER,
                 is_v4 ? V4_DESTINATION_OFFSET : V6_DESTINATION_OFFSET, bytes.length);
    if (destination->length < sizeof(ones) * 8) {
        memset(&ones, 0xff, sizeof(ones));
        netmask = prefix_make(&ones, destination->length);
        bits = cursor_make(&netmask.address, sizeof(ones));
        cursor_skip(&bits, bits.length - bytes.length);
        mask(nft, bits);
    }
    compare(nft, NFT_CMP_EQ, bytes);
}

static void if_port_below(struct nft *nft, uint8_t protocol, unsigned offset, uint16_t port)
{
    nft_if_protocol(nft, protocol);
    load_payload(nft, NFT_PAYLOAD_TRANSPORT_HEADER, offset, sizeof(port));
    compare(nft, NFT_CMP_LT, cursor_make(&(uint16_t){htons(port)}, sizeof(port)));
}

void nft_if_port_below(struct nft *nft, uint8_t protocol, uint16_t port)
{
    if_port_below(nft, protocol, DESTINATION_PORT_OFFSET, port);
}

void nft_if_source_port_below(struct nft *nft, uint8_t protocol, uint16_t port)
{
    if_port_below(nft, protocol, SOURCE_PORT_OFFSET, port);
}

void nft_if_icmpv6_type(struct nft *nft, uint8_t first, uint8_t last)
{
    nft_if_protocol(nft, IPPROTO_ICMPV6);
    load_payload(nft, NFT_PAYLOAD_TRANSPORT_HEADER, 0, 1);
    compare(nft, NFT_CMP_GTE, cursor_make(&first, 1));
    compare(nft, NFT_CMP_LTE, cursor_make(&last, 1));
}

void nft_if_opens_tcp(struct nft *nft)
{
    nft_if_protocol(nft, IPPROTO_TCP);
    load_payload(nft, NFT_PAYLOAD_TRANSPORT_HEADER, TCP_FLAGS_OFFSET, 1);
    mask(nft, cursor_make(&(uint8_t){TH_SYN | TH_ACK}, 1));
    compare(nft, NFT_CMP_EQ, cursor_make(&(uint8_t){TH_SYN}, 1));
}

/* RFC 9293 §3.10.7.1 */
void nft_if_refuses_tcp(struct nft *nft)
{
    nft_if_protocol(nft, IPPROTO_TCP);
    load_payload(nft, NFT_PAYLOAD_TRANSPORT_HEADER, TCP_FLAGS_OFFSET, 1);
    compare(nft, NFT_CMP_EQ, cursor_make(&(uint8_t){TH_RST | TH_ACK}, 1));
    load_payload(nft, NFT_PAYLOAD_TRANSPORT_HEADER, TCP_SEQUENCE_OFFSET, sizeof(uint32_t));
    compare(nft, NFT_CMP_EQ, cursor_make(&(uint32_t){0}, sizeof(uint32_t)));
}

static void if_interface(struct nft *nft, enum nft_meta_keys key, enum nft_cmp_ops operation,
                         const char *interface)
{
    char padded[IF_NAMESIZE] = {0};

    memcpy(padded, interface, strnlen(interface, sizeof(padded) - 1));
    load_meta(nft, key);
    compare(nft, operation, cursor_make(padded, sizeof(padded)));
}

void nft_if_in_by(struct nft *nft, const char *interface)
{
    if_interface(nft, NFT_META_IIFNAME, NFT_CMP_EQ, interface);
}

void nft_if_not_in_by(struct nft *nft, const char *interface)
{
    if_interface(nft, NFT_META_IIFNAME, NFT_CMP_NEQ, interface);
}

static void load_route(struct nft *nft, enum nft_fib_result result, uint32_t flags)
{
    EXPRESS(nft, "fib", NUMBER(NFTNL_EXPR_FIB_DREG, NFT_REG_1),
            NUMBER(NFTNL_EXPR_FIB_RESULT, result), NUMBER(NFTNL_EXPR_FIB_FLAGS, flags));
    nft->feature = "the fib expression (nft_fib_inet, CONFIG_NFT_FIB_INET)";
}

void nft_if_source_is_elsewhere(struct nft *nft)
{
    load_route(nft, NFT_FIB_RESULT_OIF, NFTA_FIB_F_SADDR | NFTA_FIB_F_IIF);
    compare(nft, NFT_CMP_EQ, cursor_make(&(uint32_t){0}, sizeof(uint32_t)));
}

void nft_if_to_own_address(struct nft *nft)
{
    load_route(nft, NFT_FIB_RESULT_ADDRTYPE, NFTA_FIB_F_DADDR);
    compare(nft, NFT_CMP_EQ, cursor_make(&(uint32_t){RTN_LOCAL}, sizeof(uint32_t)));
}

void nft_if_named_like(struct nft *nft, enum nft_way way, const char *prefix, size_t length)
{
    uint8_t zeros[IF_NAMESIZE] = {0}, last[IF_NAMESIZE] = {0};

    if (way == NFT_WAY_ROUTED)
        load_route(nft, NFT_FIB_RESULT_OIFNAME, NFTA_FIB_F_DADDR);
    else
        load_meta(nft, way == NFT_WAY_IN ? NFT_META_IIFNAME : NFT_META_OIFNAME);
    compare(nft, NFT_CMP_EQ, cursor_from_string(prefix));
    last[length - 1] = UINT8_MAX;
    mask(nft, cursor_make(last, sizeof(last)));
    compare(nft, NFT_CMP_NEQ, cursor_make(zeros, sizeof(zeros)));
}

void nft_if_out_by(struct nft *nft, const char *interface)
{
    if_interface(nft, NFT_META_OIFNAME, NFT_CMP_EQ, interface);
}

void nft_if_uid(struct nft *nft, uid_t uid)
{
    if_meta(nft, NFT_META_SKUID, cursor_make(&uid, sizeof(uid)));
}

void nft_if_any_uid(struct nft *nft)
{
    load_meta(nft, NFT_META_SKUID);
    compare(nft, NFT_CMP_NEQ, cursor_make(&(uid_t){-1}, sizeof(uid_t)));
}

void nft_if_original(struct nft *nft)
{
    load_connection(nft, NFT_CT_DIRECTION);
    compare(nft, NFT_CMP_NEQ, cursor_make(&(uint8_t){DIRECTION_REPLY}, 1));
}

void nft_if_reply(struct nft *nft)
{
    load_connection(nft, NFT_CT_DIRECTION);
    compare(nft, NFT_CMP_EQ, cursor_make(&(uint8_t){DIRECTION_REPLY}, 1));
}

void nft_if_translated(struct nft *nft)
{
    load_connection(nft, NFT_CT_STATUS);
    mask(nft, cursor_make(&(uint32_t){IPS_DST_NAT}, sizeof(uint32_t)));
    compare(nft, NFT_CMP_NEQ, cursor_make(&(uint32_t){0}, sizeof(uint32_t)));
}

void nft_if_marked(struct nft *nft, uint32_t mark)
{
    load_connection(nft, NFT_CT_MARK);
    compare(nft, NFT_CMP_EQ, cursor_make(&mark, sizeof(mark)));
}

static void decide(struct nft *nft, uint32_t verdict)
{
    EXPRESS(nft, "immediate", NUMBER(NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT),
            NUMBER(NFTNL_EXPR_IMM_VERDICT, verdict));
    nft_end_rule(nft, NULL);
}

void nft_then_accept(struct nft *nft)
{
    decide(nft, NF_ACCEPT);
}

void nft_then_drop(struct nft *nft)
{
    decide(nft, NF_DROP);
}

static void load_value(struct nft *nft, struct cursor value)
{
    EXPRESS(nft, "immediate", NUMBER(NFTNL_EXPR_IMM_DREG, NFT_REG_1),
            BYTES(NFTNL_EXPR_IMM_DATA, value));
}

void nft_then_mark(struct nft *nft, uint32_t mark)
{
    load_value(nft, cursor_make(&mark, sizeof(mark)));
    EXPRESS(nft, "ct", NUMBER(NFTNL_EXPR_CT_KEY, NFT_CT_MARK),
            NUMBER(NFTNL_EXPR_CT_SREG, NFT_REG_1));
    nft_end_rule(nft, tracking);
}

void nft_then_untrack(struct nft *nft)
{
    express(nft, "notrack", &(struct setting){0});
    nft->feature = tracking;
    nft_then_accept(nft);
}

void nft_then_redirect(struct nft *nft, uint16_t port)
{
    load_value(nft, cursor_make(&(uint16_t){htons(port)}, sizeof(port)));
    EXPRESS(nft, "redir", NUMBER(NFTNL_EXPR_REDIR_REG_PROTO_MIN, NFT_REG_1));
    nft_end_rule(nft, "the redirect expression (nft_redir, CONFIG_NFT_REDIR)");
}

void nft_then_divert(struct nft *nft, const struct endpoint *listener)
{
    uint8_t family = address_is_v4(&listener->address) ? NFPROTO_IPV4 : NFPROTO_IPV6;
    struct cursor address = address_bytes(&listener->address);
    struct cursor port = cursor_make(&(uint16_t){htons(listener->port)}, sizeof(uint16_t));

    if_meta(nft, NFT_META_NFPROTO, cursor_make(&family, 1));
    load_value(nft, port);
    EXPRESS(nft, "immediate", NUMBER(NFTNL_EXPR_IMM_DREG, NFT_REG_2),
            BYTES(NFTNL_EXPR_IMM_DATA, address));
    EXPRESS(nft, "tproxy", NUMBER(NFTNL_EXPR_TPROXY_FAMILY, family),
            NUMBER(NFTNL_EXPR_TPROXY_REG_PORT, NFT_REG_1),
            NUMBER(NFTNL_EXPR_TPROXY_REG_ADDR, NFT_REG_2));
    nft->feature = "the tproxy expression (nft_tproxy, CONFIG_NFT_TPROXY)";
    nft_then_accept(nft);
}

void nft_then_log(struct nft *nft, uint16_t group)
{
    EXPRESS(nft, "log", BYTES(NFTNL_EXPR_LOG_GROUP, cursor_make(&group, sizeof(group))));
    nft_end_rule(nft, "the log expression (nft_log, CONFIG_NFT_LOG)");
}

static void reject(struct nft *nft, enum nft_reject_types type, uint8_t code)
{
    EXPRESS(nft, "reject", NUMBER(NFTNL_EXPR_REJECT_TYPE, type),
            BYTES(NFTNL_EXPR_REJECT_CODE, cursor_make(&code, 1)));
    nft_end_rule(nft, "the reject expression (nft_reject_inet, CONFIG_NFT_REJECT)");
}

void nft_then_reject(struct nft *nft)
{
    reject(nft, NFT_REJECT_ICMPX_UNREACH, NFT_REJECT_ICMPX_ADMIN_PROHIBITED);
}

void nft_then_reset(struct nft *nft)
{
    reject(nft, NFT_REJECT_TCP_RST, 0);
}

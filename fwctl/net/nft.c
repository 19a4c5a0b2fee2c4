#include "fwctl/net/nft.h"

#include <errno.h>
#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "base/list.h"
#include "fwctl/net/netlink.h"

enum {
    BATCH_MAX = 16 << 20,
    V4_DESTINATION_OFFSET = 16,
    V6_DESTINATION_OFFSET = 24,
    DESTINATION_PORT_OFFSET = 2,
};

static const char core[] = "nftables for the inet family (nf_tables, CONFIG_NF_TABLES_INET)";

static struct nlmsghdr *begin_message(struct nft *nft, struct netlink_message *message,
                                      uint16_t type, uint16_t flags)
{
    return nftnl_nlmsg_build_hdr(message->bytes, type, NFPROTO_INET, flags,
                                 (uint32_t)nft->message_count);
}

static void end_message(struct nft *nft, const struct nlmsghdr *header, const char *feature)
{
    const char **slot = ARRAY_PUSH(nft->features, nft->message_count);

    if (slot)
        *slot = feature;
    nft->failed |= !slot;
    buffer_append(&nft->batch, header, header->nlmsg_len);
}

static void add_table_message(struct nft *nft, uint16_t type, uint16_t flags)
{
    struct netlink_message message;
    struct nlmsghdr *header = begin_message(nft, &message, type, flags);

    mnl_attr_put_strz(header, NFTA_TABLE_NAME, nft->table);
    end_message(nft, header, core);
}

void nft_add_table(struct nft *nft)
{
    add_table_message(nft, NFT_MSG_NEWTABLE, NLM_F_CREATE);
}

void nft_begin(struct nft *nft, const char *table)
{
    struct netlink_message message;

    *nft = (struct nft){.table = table, .batch = buffer_make(BATCH_MAX)};
    end_message(nft, nftnl_batch_begin(message.bytes, 0), core);
    /* Deleting a table that is not there would fail the batch, so first see that it is. */
    nft_add_table(nft);
    add_table_message(nft, NFT_MSG_DELTABLE, 0);
}

void nft_free(struct nft *nft)
{
    if (nft->rule)
        nftnl_rule_free(nft->rule);
    buffer_free(&nft->batch);
    free(nft->features);
}

void nft_add_chain(struct nft *nft, const char *name, enum nft_chain_type type, unsigned hook,
                   int priority)
{
    struct nftnl_chain *chain = nftnl_chain_alloc();
    bool is_nat = type == NFT_CHAIN_NAT;
    struct netlink_message message;
    struct nlmsghdr *header = begin_message(nft, &message, NFT_MSG_NEWCHAIN, NLM_F_CREATE);

    nft->chain = name;
    if (!chain || nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE, nft->table) < 0 ||
        nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, name) < 0 ||
        nftnl_chain_set_str(chain, NFTNL_CHAIN_TYPE, is_nat ? "nat" : "filter") < 0) {
        nft->failed = true;
    } else {
        nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, hook);
        nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, priority);
        nftnl_chain_set_u32(chain, NFTNL_CHAIN_POLICY, is_nat ? NF_ACCEPT : NF_DROP);
        nftnl_chain_nlmsg_build_payload(header, chain);
        end_message(nft, header, is_nat ? "NAT chains (nft_chain_nat, CONFIG_NFT_NAT)" : core);
    }
    if (chain)
        nftnl_chain_free(chain);
}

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

static void end_rule(struct nft *nft, const char *feature)
{
    struct netlink_message message;
    struct nlmsghdr *header =
        begin_message(nft, &message, NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND);

    nft->failed |= !nft->rule || nftnl_rule_set_str(nft->rule, NFTNL_RULE_TABLE, nft->table) < 0 ||
                   nftnl_rule_set_str(nft->rule, NFTNL_RULE_CHAIN, nft->chain) < 0;
    if (!nft->failed) {
        nftnl_rule_nlmsg_build_payload(header, nft->rule);
        end_message(nft, header, feature ?: nft->feature ?: core);
    }
    if (nft->rule)
        nftnl_rule_free(STEAL(nft->rule));
    nft->feature = NULL;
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

static void if_meta(struct nft *nft, enum nft_meta_keys key, struct cursor value)
{
    EXPRESS(nft, "meta", NUMBER(NFTNL_EXPR_META_KEY, key), NUMBER(NFTNL_EXPR_META_DREG, NFT_REG_1));
    compare(nft, NFT_CMP_EQ, value);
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

void nft_then_accept(struct nft *nft)
{
    EXPRESS(nft, "immediate", NUMBER(NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT),
            NUMBER(NFTNL_EXPR_IMM_VERDICT, NF_ACCEPT));
    end_rule(nft, NULL);
}

void nft_then_redirect(struct nft *nft, uint16_t port)
{
    uint16_t wire = htons(port);

    EXPRESS(nft, "immediate", NUMBER(NFTNL_EXPR_IMM_DREG, NFT_REG_1),
            BYTES(NFTNL_EXPR_IMM_DATA, cursor_make(&wire, sizeof(wire))));
    EXPRESS(nft, "redir", NUMBER(NFTNL_EXPR_REDIR_REG_PROTO_MIN, NFT_REG_1));
    end_rule(nft, "the redirect expression (nft_redir, CONFIG_NFT_REDIR)");
}

void nft_then_log(struct nft *nft, uint16_t group)
{
    EXPRESS(nft, "log", BYTES(NFTNL_EXPR_LOG_GROUP, cursor_make(&group, sizeof(group))));
    end_rule(nft, "the log expression (nft_log, CONFIG_NFT_LOG)");
}

static void reject(struct nft *nft, enum nft_reject_types type, uint8_t code)
{
    EXPRESS(nft, "reject", NUMBER(NFTNL_EXPR_REJECT_TYPE, type),
            BYTES(NFTNL_EXPR_REJECT_CODE, cursor_make(&code, 1)));
    end_rule(nft, "the reject expression (nft_reject_inet, CONFIG_NFT_REJECT)");
}

void nft_then_reject(struct nft *nft)
{
    reject(nft, NFT_REJECT_ICMPX_UNREACH, NFT_REJECT_ICMPX_ADMIN_PROHIBITED);
}

void nft_then_reset(struct nft *nft)
{
    reject(nft, NFT_REJECT_TCP_RST, 0);
}

static bool explain(const char *feature, struct error *error)
{
    if (errno == ENOENT || errno == EOPNOTSUPP || errno == EAFNOSUPPORT)
        return error_set(error, "this kernel lacks %s; load that module, or use a kernel with it",
                         feature);
    return error_errno(error, "cannot load the nftables rules");
}

/* Only failures are answered, and the answers are there by the time that the send returns. */
bool nft_commit(struct nft *nft, int netfilter, struct error *error)
{
    struct netlink_message message = {0};
    const struct nlmsghdr *reply = (const void *)message.bytes;
    const struct nlmsgerr *failure = mnl_nlmsg_get_payload(reply);
    struct cursor batch;
    int size;

    end_message(nft, nftnl_batch_end(message.bytes, (uint32_t)nft->message_count), core);
    if (nft->failed || nft->batch.failed)
        return error_no_memory(error);
    batch = buffer_view(&nft->batch);
    size = (int)MAX(batch.length * 2, 65536);
    if (setsockopt(netfilter, SOL_SOCKET, SO_SNDBUFFORCE, &size, sizeof(size)) < 0)
        setsockopt(netfilter, SOL_SOCKET, SO_SNDBUF, &size, sizeof(size));
    if (send(netfilter, batch.data, batch.length, 0) < 0)
        return explain(core, error);
    if (recv(netfilter, message.bytes, sizeof(message.bytes), MSG_DONTWAIT) < 0)
        return errno == EAGAIN || explain(core, error);

    errno = reply->nlmsg_type == NLMSG_ERROR ? -failure->error : EPROTO;
    explain(reply->nlmsg_seq < nft->message_count ? nft->features[reply->nlmsg_seq] : core, error);
    while (recv(netfilter, message.bytes, sizeof(message.bytes), MSG_DONTWAIT) > 0)
        continue;
    return false;
}

#include "fwctl/firewall/nft.h"

#include <errno.h>
#include <libnftnl/chain.h>
#include <libnftnl/rule.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "base/list.h"
#include "fwctl/firewall/netlink.h"

enum {
    BATCH_MAX = 16 << 20,
    TABLE_FLAG_PERSIST = 4, /* newer than the headers of Debian 12 */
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

static void add_table_message(struct nft *nft, uint16_t type, uint32_t table_flags)
{
    struct netlink_message message;
    struct nlmsghdr *header =
        begin_message(nft, &message, type, type == NFT_MSG_NEWTABLE ? NLM_F_CREATE : 0);

    mnl_attr_put_strz(header, NFTA_TABLE_NAME, nft->table);
    if (table_flags)
        mnl_attr_put_u32(header, NFTA_TABLE_FLAGS, htonl(table_flags));
    end_message(nft, header, core);
}

void nft_add_table(struct nft *nft, bool is_owned)
{
    add_table_message(nft, NFT_MSG_NEWTABLE, is_owned ? NFT_TABLE_F_OWNER | TABLE_FLAG_PERSIST : 0);
}

void nft_begin(struct nft *nft, const char *table)
{
    struct netlink_message message;

    *nft = (struct nft){.table = table, .batch = buffer_make(BATCH_MAX)};
    end_message(nft, nftnl_batch_begin(message.bytes, 0), core);
}

/* Deleting a table that is not there would fail the batch, so first see that it is. */
void nft_remove_table(struct nft *nft)
{
    nft_add_table(nft, false);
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
        nftnl_chain_set_u32(chain, NFTNL_CHAIN_POLICY,
                            type == NFT_CHAIN_CLOSED ? NF_DROP : NF_ACCEPT);
        nftnl_chain_nlmsg_build_payload(header, chain);
        end_message(nft, header, is_nat ? "NAT chains (nft_chain_nat, CONFIG_NFT_NAT)" : core);
    }
    if (chain)
        nftnl_chain_free(chain);
}

void nft_end_rule(struct nft *nft, const char *feature)
{
    struct netlink_message message;
    struct nlmsghdr *header =
        begin_message(nft, &message, NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND);

    nft->failed |= !nft->rule || nftnl_rule_set_str(nft->rule, NFTNL_RULE_TABLE, nft->table) < 0 ||
                   nftnl_rule_set_str(nft->rule, NFTNL_RULE_CHAIN, nft->chain) < 0;
    if (!nft->failed) {
        nftnl_rule_nlmsg_build_payload(header, nft->rule);
        end_message(nft, header, nft->feature ?: feature ?: core);
    }
    if (nft->rule)
        nftnl_rule_free(STEAL(nft->rule));
    nft->feature = NULL;
}

static bool explain(const char *feature, struct error *error)
{
    int code = errno;

    if (code == ENOENT || code == EOPNOTSUPP || code == EAFNOSUPPORT)
        error_set(error, "this kernel lacks %s; load that module, or use a kernel with it",
                  feature);
    else
        error_errno(error, "cannot change the nftables rules");
    error->code = code;
    return false;
}

/*
 * A batch with no end is checked and undone. Only failures are answered, and the answers are there
 * by the time that the send returns.
 */
bool nft_check(struct nft *nft, int netfilter, struct error *error)
{
    struct netlink_message message = {0};
    const struct nlmsghdr *reply = (const void *)message.bytes;
    const struct nlmsgerr *failure = mnl_nlmsg_get_payload(reply);
    struct cursor batch;
    int size;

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

bool nft_commit(struct nft *nft, int netfilter, struct error *error)
{
    struct netlink_message message;

    end_message(nft, nftnl_batch_end(message.bytes, (uint32_t)nft->message_count), core);
    return nft_check(nft, netfilter, error);
}

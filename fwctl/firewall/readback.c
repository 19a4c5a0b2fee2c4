#include "fwctl/firewall/readback.h"

#include <errno.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "base/buffer.h"
#include "fwctl/firewall/netlink.h"

enum {
    CONTENT_MAX = 64 << 20,
    DUMP_TRIES = 8
};

/* What gives each kind of object its meaning. Handles and use counts are left out. */
static const struct kind {
    uint16_t request;
    uint16_t table_attribute;
    uint16_t attributes[4];
} kinds[] = {
    {NFT_MSG_GETTABLE, NFTA_TABLE_NAME, {NFTA_TABLE_FLAGS}},
    {NFT_MSG_GETCHAIN,
     NFTA_CHAIN_TABLE,
     {NFTA_CHAIN_NAME, NFTA_CHAIN_HOOK, NFTA_CHAIN_POLICY, NFTA_CHAIN_TYPE}},
    {NFT_MSG_GETRULE, NFTA_RULE_TABLE, {NFTA_RULE_CHAIN, NFTA_RULE_EXPRESSIONS}},
};

struct reading {
    const char *table;
    const struct kind *kind;
    struct buffer *content;
    size_t count;
};

static int on_object(const struct nlmsghdr *header, void *context)
{
    struct reading *reading = context;
    const struct kind *kind = reading->kind;
    struct cursor table = netlink_attribute(header, sizeof(struct nfgenmsg), kind->table_attribute);

    if (table.length != strlen(reading->table) + 1 || !cursor_skip_prefix(&table, reading->table))
        return MNL_CB_OK;
    reading->count++;
    for (size_t i = 0; i < ARRAY_SIZE(kind->attributes) && kind->attributes[i]; i++) {
        struct cursor value =
            netlink_attribute(header, sizeof(struct nfgenmsg), kind->attributes[i]);

        buffer_append_u32(reading->content, (uint32_t)value.length);
        buffer_append_cursor(reading->content, value);
    }
    return MNL_CB_OK;
}

static bool dump(int netfilter, uint16_t request, mnl_cb_t on_entry, void *context)
{
    struct nfgenmsg family = {.nfgen_family = NFPROTO_INET, .version = NFNETLINK_V0};
    struct netlink_message message;

    return netlink_request(netfilter,
                           netlink_begin(&message, NFNL_SUBSYS_NFTABLES << 8 | request, NLM_F_DUMP,
                                         &family, sizeof(family)),
                           on_entry, context);
}

static bool read_all(int netfilter, struct reading *reading)
{
    buffer_truncate(reading->content, 0);
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        reading->kind = &kinds[i];
        reading->count = 0;
        if (!dump(netfilter, kinds[i].request, on_object, reading))
            return false;
    }
    return true;
}

bool readback_table(int netfilter, const char *table, struct table_summary *summary,
                    struct error *error)
{
    AUTO_BUFFER struct buffer content = buffer_make(CONTENT_MAX);
    struct reading reading = {.table = table, .content = &content};

    /* A dump is interrupted when any table changes under it. */
    for (int tries = 1; !read_all(netfilter, &reading); tries++)
        if (errno != EINTR || tries == DUMP_TRIES)
            return error_errno(error, "cannot read the nftables rules back");
    if (content.failed)
        return error_no_memory(error);
    summary->rule_count = reading.count;
    summary->digest = digest_bytes(buffer_view(&content));
    return true;
}

static int on_table(const struct nlmsghdr *header, void *names)
{
    struct cursor name = netlink_attribute(header, sizeof(struct nfgenmsg), NFTA_TABLE_NAME);

    return strings_add_text(names, name) ? MNL_CB_OK : MNL_CB_ERROR;
}

bool readback_table_names(int netfilter, struct strings *names, struct error *error)
{
    return dump(netfilter, NFT_MSG_GETTABLE, on_table, names) ||
           error_errno(error, "cannot list the nftables tables");
}

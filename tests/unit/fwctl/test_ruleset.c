/*
 * Each placement's batch is decoded, and packets that exist only as structs are walked through its
 * rules as the kernel would walk them. The end-to-end tests load the same rules into a real kernel.
 */
#include "fwctl/firewall/ruleset.h"

#include <stdio.h> /* libnftnl/expr.h needs it first */

#include <libmnl/libmnl.h>
#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <netinet/tcp.h>

#include "tests/unit/support/bytes.h"
#include "tests/unit/support/policy.h"

enum {
    TCP = IPPROTO_TCP,
    UDP = IPPROTO_UDP,
    ICMP = IPPROTO_ICMP,
    GATE_UID = 900,
    OUR_MARK = 0x66776374,
    REGISTER_SIZE = 16,
};

/* With the ports of `placed`, "redirect 2000" is the transparent proxy and "redirect 2053" DNS. */
struct packet { /* NOLINT(clang-analyzer-optin.performance.Padding): in the order of a row */
    const char *fate;
    uint8_t protocol;
    const char *to;
    uint16_t port;
    const char *in, *out; /* interfaces; one that came in and has no way out is for this machine */
    uid_t uid;
    uint32_t mark;
    bool is_reply, is_kernels, is_forged;
};

struct walk {
    struct packet packet;
    struct address to;
    uint8_t registers[NFT_REG_MAX + 1][REGISTER_SIZE];
    bool is_untracked, is_redirected;
    int verdict;
    struct buffer *fate;
};

static struct chain {
    struct nftnl_chain *head;
    struct nftnl_rule *rules[64];
    size_t count;
} chains[8];
static size_t chain_count;

static struct ruleset placed(enum ruleset_kind kind)
{
    return (struct ruleset){.kind = kind,
                            .gate_uid = GATE_UID,
                            .transparent_port = 2000,
                            .dns_udp_port = 2053,
                            .dns_tcp_port = 2054};
}

static void decode(const struct ruleset *ruleset, const struct policy *policy)
{
    struct nft nft;
    struct cursor batch;
    struct chain *chain = chains;
    int left;

    nft_begin(&nft, RULESET_TABLE);
    ruleset_build(&nft, ruleset, policy);
    assert_false(nft.failed || nft.batch.failed);
    batch = buffer_view(&nft.batch);
    left = (int)batch.length;
    for (const struct nlmsghdr *message = (const void *)batch.data;
         message && mnl_nlmsg_ok(message, left); message = mnl_nlmsg_next(message, &left)) {
        if (NFNL_MSG_TYPE(message->nlmsg_type) == NFT_MSG_NEWCHAIN) {
            assert_true(chain_count < ARRAY_SIZE(chains));
            chain = &chains[chain_count++];
            *chain = (struct chain){.head = nftnl_chain_alloc()};
            assert_int_equal(nftnl_chain_nlmsg_parse(message, chain->head), 0);
        } else if (NFNL_MSG_TYPE(message->nlmsg_type) == NFT_MSG_NEWRULE) {
            assert_true(chain->count < ARRAY_SIZE(chain->rules));
            chain->rules[chain->count] = nftnl_rule_alloc();
            assert_int_equal(nftnl_rule_nlmsg_parse(message, chain->rules[chain->count++]), 0);
        }
    }
    assert_int_equal(left, 0);
    nft_free(&nft);
}

static void free_chains(void)
{
    while (chain_count > 0) {
        struct chain *chain = &chains[--chain_count];

        while (chain->count > 0)
            nftnl_rule_free(chain->rules[--chain->count]);
        nftnl_chain_free(chain->head);
    }
}

static bool load_meta(const struct walk *walk, uint32_t key, uint8_t *value)
{
    const struct packet *packet = &walk->packet;

    memset(value, 0, REGISTER_SIZE);
    if (key == NFT_META_L4PROTO)
        value[0] = packet->protocol;
    else if (key == NFT_META_NFPROTO)
        value[0] = address_is_v4(&walk->to) ? NFPROTO_IPV4 : NFPROTO_IPV6;
    else if (key == NFT_META_IIFNAME || key == NFT_META_OIFNAME)
        strncpy((char *)value, (key == NFT_META_IIFNAME ? packet->in : packet->out) ?: "",
                IF_NAMESIZE - 1);
    else if (key == NFT_META_SKUID)
        memcpy(value, &packet->uid, sizeof(packet->uid));
    else
        fail_msg("unknown meta key %u", key);
    return key != NFT_META_SKUID || !(packet->is_kernels || packet->in);
}

static void load_payload(const struct walk *walk, const struct nftnl_expr *step, uint8_t *value)
{
    struct cursor to = address_bytes(&walk->to);
    uint16_t port = walk->packet.port;
    uint8_t header[40] = {0xc0, 0, port >> 8, port & 0xff};

    header[13] = walk->packet.is_reply ? TH_ACK : TH_SYN;
    if (nftnl_expr_get_u32(step, NFTNL_EXPR_PAYLOAD_BASE) == NFT_PAYLOAD_NETWORK_HEADER)
        memcpy(header + (address_is_v4(&walk->to) ? 16 : 24), to.data, to.length);
    memcpy(value, header + nftnl_expr_get_u32(step, NFTNL_EXPR_PAYLOAD_OFFSET),
           nftnl_expr_get_u32(step, NFTNL_EXPR_PAYLOAD_LEN));
}

static bool compare(const struct nftnl_expr *step, const uint8_t *value)
{
    uint32_t size;
    const void *data = nftnl_expr_get(step, NFTNL_EXPR_CMP_DATA, &size);
    int order = memcmp(value, data, size);
    const bool holds[] = {[NFT_CMP_EQ] = order == 0,
                          [NFT_CMP_NEQ] = order != 0,
                          [NFT_CMP_LT] =
                              order<0, [NFT_CMP_LTE] = order <= 0, [NFT_CMP_GT] = order> 0,
                          [NFT_CMP_GTE] = order >= 0};

    return holds[nftnl_expr_get_u32(step, NFTNL_EXPR_CMP_OP)];
}

static void track(struct walk *walk, const struct nftnl_expr *step, uint8_t *value)
{
    uint32_t key = nftnl_expr_get_u32(step, NFTNL_EXPR_CT_KEY);

    if (nftnl_expr_is_set(step, NFTNL_EXPR_CT_SREG)) {
        memcpy(&walk->packet.mark, value, sizeof(uint32_t));
        buffer_printf(walk->fate, "%s ", walk->packet.mark == OUR_MARK ? "mark" : "other mark");
        return;
    }
    memset(value, 0, REGISTER_SIZE);
    if (key == NFT_CT_MARK)
        memcpy(value, &walk->packet.mark, sizeof(uint32_t));
    else if (key == NFT_CT_DIRECTION)
        value[0] = walk->packet.is_reply;
}

static void redirect(struct walk *walk, uint16_t port)
{
    static const struct address v4 = ADDRESS_LOOPBACK_V4, v6 = ADDRESS_LOOPBACK_V6;

    buffer_printf(walk->fate, "redirect %u ", port);
    walk->packet.port = port;
    if (!walk->packet.in)
        walk->to = address_is_v4(&walk->to) ? v4 : v6;
    walk->is_redirected = true;
    walk->verdict = NF_ACCEPT;
}

/* Runs one expression. Anything but 0 ends its rule. */
static int run_step(struct nftnl_expr *step, void *context)
{
    struct walk *walk = context;
    const char *name = nftnl_expr_get_str(step, NFTNL_EXPR_NAME);
    uint8_t *value = walk->registers[NFT_REG_1];
    uint16_t port = (uint16_t)(value[0] << 8 | value[1]);
    const uint8_t *data;
    uint32_t size;

    if (strcmp(name, "cmp") == 0)
        return compare(step, value) ? 0 : -1;
    if (strcmp(name, "meta") == 0)
        return load_meta(walk, nftnl_expr_get_u32(step, NFTNL_EXPR_META_KEY), value) ? 0 : -1;
    if (strcmp(name, "payload") == 0) {
        load_payload(walk, step, value);
    } else if (strcmp(name, "bitwise") == 0) {
        data = nftnl_expr_get(step, NFTNL_EXPR_BITWISE_MASK, &size);
        for (size_t i = 0; i < size; i++)
            value[i] &= data[i];
    } else if (strcmp(name, "ct") == 0) {
        track(walk, step, value);
    } else if (strcmp(name, "fib") == 0) {
        memset(value, !walk->packet.is_forged, REGISTER_SIZE);
    } else if (strcmp(name, "immediate") == 0) {
        data = nftnl_expr_get(step, NFTNL_EXPR_IMM_DATA, &size);
        if (data)
            memcpy(walk->registers[nftnl_expr_get_u32(step, NFTNL_EXPR_IMM_DREG)], data, size);
        else
            walk->verdict = (int)nftnl_expr_get_u32(step, NFTNL_EXPR_IMM_VERDICT);
    } else if (strcmp(name, "notrack") == 0) {
        walk->is_untracked = true;
    } else if (strcmp(name, "redir") == 0) {
        redirect(walk, port);
    } else if (strcmp(name, "tproxy") == 0) {
        buffer_printf(walk->fate, "divert %u ", port);
    } else if (strcmp(name, "log") == 0) {
        buffer_printf(walk->fate, "log ");
    } else {
        assert_string_equal(name, "reject");
        size = nftnl_expr_get_u32(step, NFTNL_EXPR_REJECT_TYPE);
        buffer_printf(walk->fate, "%s ", size == NFT_REJECT_TCP_RST ? "reset" : "reject");
        walk->verdict = NF_DROP;
    }
    return 0;
}

static bool passes_chain(struct walk *walk, const struct chain *chain)
{
    if (strcmp(nftnl_chain_get_str(chain->head, NFTNL_CHAIN_TYPE), "nat") == 0 &&
        (walk->is_untracked || walk->packet.is_reply))
        return true;
    walk->verdict = NFT_CONTINUE;
    for (size_t i = 0; i < chain->count && walk->verdict == NFT_CONTINUE; i++)
        nftnl_expr_foreach(chain->rules[i], run_step, walk);
    if (walk->verdict == NFT_CONTINUE)
        walk->verdict = (int)nftnl_chain_get_u32(chain->head, NFTNL_CHAIN_POLICY);
    return walk->verdict == NF_ACCEPT;
}

static bool passes_hook(struct walk *walk, unsigned hook)
{
    for (int priority = -500; priority <= 500; priority++) {
        for (const struct chain *chain = chains; chain < chains + chain_count; chain++) {
            if (nftnl_chain_get_u32(chain->head, NFTNL_CHAIN_HOOKNUM) == hook &&
                nftnl_chain_get_s32(chain->head, NFTNL_CHAIN_PRIO) == priority &&
                !passes_chain(walk, chain))
                return false;
        }
    }
    return true;
}

static bool passes(struct walk *walk)
{
    /* Only an island that diverts has untracked packets, and its routes lead back in by lo. */
    if (!walk->packet.in)
        return passes_hook(walk, NF_INET_LOCAL_OUT) &&
               (!walk->is_untracked || passes_hook(walk, NF_INET_PRE_ROUTING));
    if (!passes_hook(walk, NF_INET_PRE_ROUTING))
        return false;
    if (walk->is_redirected || !walk->packet.out)
        return passes_hook(walk, NF_INET_LOCAL_IN);
    return passes_hook(walk, NF_INET_FORWARD) && passes_hook(walk, NF_INET_POST_ROUTING);
}

static void check_fates(struct ruleset ruleset, const struct packet *packets, size_t count)
{
    struct policy *policy = parse("network: {allow: ['localhost:5432', 'localhost:80', "
                                  "'a.example:8080', '192.0.2.1:8081']}");

    decode(&ruleset, policy);
    policy_free(policy);
    for (const struct packet *packet = packets; packet < packets + count; packet++) {
        SCRATCH(fate);
        struct walk walk = {.packet = *packet, .fate = &fate};

        assert_true(address_parse(cursor_from_string(packet->to), &walk.to));
        buffer_printf(&fate, "%s", passes(&walk) ? "accept" : "drop");
        if (!bytes_match(buffer_view(&fate), cursor_from_string(packet->fate)))
            fail_msg("kind %d, row %td: %s", ruleset.kind, packet - packets, packet->to);
    }
    free_chains();
}

#define assert_fates(ruleset, packets) check_fates(ruleset, packets, ARRAY_SIZE(packets))

static void a_namespace_has_dns_and_tcp_captured_and_the_rest_rejected(UNUSED void **state)
{
    static const struct packet packets[] = {
        {"redirect 2053 accept", UDP, "192.0.2.1", .port = 53},
        {"redirect 2054 accept", TCP, "2001:db8::1", .port = 53},
        {"redirect 2053 accept", UDP, "127.0.0.53", .port = 53, .out = "lo"},
        {"redirect 2054 accept", TCP, "::1", .port = 53, .out = "lo"},
        {"redirect 2000 accept", TCP, "192.0.2.1", .port = 443},
        {"redirect 2000 accept", TCP, "2001:db8::1", .port = 65535},
        {"accept", TCP, "127.0.0.1", .port = 8080, .out = "lo"},
        {"accept", TCP, "::1", .port = 8081, .out = "lo"},
        {"accept", UDP, "127.0.0.1", .port = 5432, .out = "lo"},
        {"accept", TCP, "127.9.9.9", .port = 5432, .out = "lo"},
        {"log reject drop", UDP, "192.0.2.1", .port = 443},
        {"log reject drop", UDP, "2001:db8::1", .port = 853},
        {"log reject drop", ICMP, "192.0.2.1", .port = 0},
        {"log reject drop", IPPROTO_SCTP, "192.0.2.1", .port = 53},
        {"log reset drop", TCP, "192.0.2.1", .port = 443, .is_reply = true},
    };

    assert_fates(placed(RULESET_ISLAND), packets);
    assert_fates(placed(RULESET_NAMESPACE), packets);
    assert_fates(placed(RULESET_SHARED), packets);
}

static void a_localhost_rule_leads_to_the_gate_only_if_that_is_elsewhere(UNUSED void **state)
{
    static const struct packet captured[] = {
        {"redirect 2000 accept", TCP, "127.0.0.1", .port = 5432, .out = "lo"},
        {"redirect 2000 accept", TCP, "::1", .port = 80, .out = "lo"},
    };
    static const struct packet local[] = {{"accept", TCP, "127.0.0.1", .port = 5432, .out = "lo"}};

    assert_fates(placed(RULESET_ISLAND), captured);
    assert_fates(placed(RULESET_NAMESPACE), captured);
    assert_fates(placed(RULESET_SHARED), local);
}

static void the_gates_uid_is_exempt_only_in_its_own_namespace(UNUSED void **state)
{
    static const struct packet exempt[] = {
        {"mark accept", TCP, "192.0.2.1", .port = 443, .uid = GATE_UID},
        {"accept", UDP, "192.0.2.1", .port = 53, .uid = GATE_UID},
        {"redirect 2000 accept", TCP, "192.0.2.1", .port = 443, .uid = GATE_UID + 1},
        {"redirect 2000 accept", TCP, "192.0.2.1", .port = 443, .uid = 0},
    };
    static const struct packet fenced[] = {
        {"redirect 2000 accept", TCP, "192.0.2.1", .port = 443, .uid = GATE_UID},
        {"log reject drop", UDP, "192.0.2.1", .port = 443, .uid = GATE_UID},
    };

    assert_fates(placed(RULESET_SHARED), exempt);
    assert_fates(placed(RULESET_NAMESPACE), fenced);
    assert_fates(placed(RULESET_ISLAND), fenced);
}

static void only_replies_to_what_came_in_leave_and_the_default_is_drop(UNUSED void **state)
{
    static const struct packet packets[] = {
        {"mark accept", TCP, "192.0.2.2", .port = 80, .in = "eth0"},
        {"mark accept", UDP, "192.0.2.2", .port = 32767, .in = "eth0"},
        {"accept", UDP, "192.0.2.2", .port = 32768, .in = "eth0"},
        {"accept", TCP, "192.0.2.2", .port = 80, .in = "lo"},
        {"accept", TCP, "192.0.2.1", .port = 40000, .is_reply = true, .mark = OUR_MARK},
        {"log reset drop", TCP, "192.0.2.1", .port = 40000, .is_reply = true, .mark = 1},
        {"log reject drop", UDP, "192.0.2.1", .port = 40000, .mark = OUR_MARK},
        {"log reject drop", UDP, "127.0.0.11", .port = 40000, .out = "lo"},
        {"log reset drop", TCP, "192.0.2.1", .port = 443, .in = "eth1", .out = "eth0"},
        {"accept", IPPROTO_IGMP, "224.0.0.22", .is_kernels = true},
        {"log reject drop", IPPROTO_IGMP, "224.0.0.22", .is_kernels = false},
        {"drop", ICMP, "192.0.2.1", .is_kernels = true},
    };

    assert_fates(placed(RULESET_NAMESPACE), packets);
    assert_fates(placed(RULESET_SHARED), packets);
}

static void dns_is_rejected_where_it_is_not_captured(UNUSED void **state)
{
    static const struct packet packets[] = {
        {"log reject drop", UDP, "192.0.2.1", .port = 53},
        {"log reject drop", UDP, "127.0.0.53", .port = 53, .out = "lo"},
        {"log reset drop", TCP, "127.0.0.53", .port = 53, .out = "lo"},
    };
    struct ruleset ruleset = placed(RULESET_SHARED);

    ruleset.dns_udp_port = 0;
    assert_fates(ruleset, packets);
}

static void an_island_diverts_the_ports_below_the_gates(UNUSED void **state)
{
    static const struct packet packets[] = {
        {"divert 2053 accept", UDP, "127.0.0.1", .port = 53},
        {"divert 2054 accept", TCP, "2001:db8::1", .port = 53},
        {"divert 2000 accept", TCP, "192.0.2.1", .port = 443},
        {"divert 2000 accept", TCP, "2001:db8::1", .port = 1999},
        {"redirect 2000 accept", TCP, "192.0.2.1", .port = 2000},
        {"divert 2000 accept", TCP, "127.0.0.1", .port = 80},
        {"redirect 2000 accept", TCP, "::1", .port = 5432},
        {"accept", TCP, "127.0.0.1", .port = 443},
        {"accept", TCP, "192.0.0.8", .port = 443}, /* the sandbox's own address */
        {"log reject drop", UDP, "192.0.2.1", .port = 443},
    };
    struct ruleset ruleset = placed(RULESET_ISLAND);

    ruleset.diverts = true;
    assert_fates(ruleset, packets);
}

static void an_interface_fences_its_guests_and_nobody_else(UNUSED void **state)
{
    static const struct packet packets[] = {
        {"redirect 2053 accept", UDP, "192.0.2.1", .port = 53, .in = "br0", .out = "eth0"},
        {"redirect 2054 accept", TCP, "198.51.100.1", .port = 53, .in = "br0"},
        {"redirect 2000 accept", TCP, "2001:db8::1", .port = 443, .in = "br0", .out = "eth0"},
        {"redirect 2000 accept", TCP, "198.51.100.1", .port = 22, .in = "br0"},
        {"accept", TCP, "198.51.100.1", .port = 3128, .in = "br0"},
        {"redirect 2000 accept", TCP, "192.0.2.1", .port = 3128, .in = "br0", .out = "eth0"},
        {"accept", UDP, "198.51.100.1", .port = 67, .in = "br0"},
        {"log reject drop", UDP, "192.0.2.1", .port = 67, .in = "br0", .out = "eth0"},
        {"log reject drop", UDP, "198.51.100.1", .port = 123, .in = "br0"},
        {"log drop", TCP, "192.0.2.1", .port = 443, .in = "br0", .is_forged = true},
        {"mark accept", TCP, "198.51.100.2", .port = 80, .in = "eth0", .out = "br0"},
        {"accept", TCP, "192.0.2.1", .in = "br0", .out = "eth0", .is_reply = true,
         .mark = OUR_MARK},
        {"log reset drop", TCP, "192.0.2.1", .in = "br0", .out = "eth0", .is_reply = true},
        {"accept", UDP, "192.0.2.1", .port = 53, .in = "br01", .out = "eth0"},
        {"accept", TCP, "192.0.2.1", .port = 443, .out = "eth0"},
    };
    struct ruleset ruleset = placed(RULESET_INTERFACE);

    strcpy(ruleset.interface, "br0");
    ruleset.proxy_port = 3128;
    ruleset.proxy_addresses[ruleset.proxy_address_count++] =
        (struct address)ADDRESS_V4(198, 51, 100, 1);
    assert_fates(ruleset, packets);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_namespace_has_dns_and_tcp_captured_and_the_rest_rejected),
        cmocka_unit_test(a_localhost_rule_leads_to_the_gate_only_if_that_is_elsewhere),
        cmocka_unit_test(the_gates_uid_is_exempt_only_in_its_own_namespace),
        cmocka_unit_test(only_replies_to_what_came_in_leave_and_the_default_is_drop),
        cmocka_unit_test(dns_is_rejected_where_it_is_not_captured),
        cmocka_unit_test(an_island_diverts_the_ports_below_the_gates),
        cmocka_unit_test(an_interface_fences_its_guests_and_nobody_else),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

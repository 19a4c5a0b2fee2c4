/*
 * What fwctl's processes get from each other and from the kernel. Each part of the input is one
 * message, and its first byte says what kind.
 */
#include <libmnl/libmnl.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <unistd.h>

#include "fwctl/supervisor/asking.h"
#include "policies/pack.h"
#include "tests/fuzz/support/fuzz.h"
#include "tests/fuzz/support/rig.h"

static struct rig *rig;

/* These two stand in for the supervisor's, so that an answer goes on to the gate. */
void gate_process_send_file(UNUSED struct gate_process *gate, enum gate_message type,
                            UNUSED const char *text, struct cursor content)
{
    assert(rig_order(rig, type, content));
}

bool gate_process_await(UNUSED struct gate_process *gate, UNUSED enum gate_message type,
                        UNUSED struct error *error)
{
    return true;
}

static void send_raw(struct cursor bytes)
{
    CLEANUP(message_close) struct message message = {0};
    size_t header = sizeof(message.type);

    assert(send(rig->supervisor, bytes.data, bytes.length, 0) == (ssize_t)bytes.length);
    if (!channel_receive(rig->gate.channel, &message)) {
        assert(bytes.length < header || bytes.length > header + MESSAGE_DATA_MAX);
        return;
    }
    assert(cursor_skip(&bytes, header) && same(bytes, cursor_make(message.data, message.length)));
    assert(message.data[message.length] == '\0' && message.fd_count == 0);
}

/* Items that are read and written again are the start of the keyring, less other kinds. */
static void send_keys(struct cursor keyring)
{
    struct cursor rest = keyring, value;
    struct key_item item;
    char name[64];
    SCRATCH(packed);

    while (keyring_take(&rest, KEY_SECRET, &item)) {
        assert(item.value.length + item.name.length + rest.length < keyring.length);
        if (cursor_to_string(item.name, name, sizeof(name)))
            assert(keyring_find(keyring, KEY_SECRET, name, &value) &&
                   value.data <= item.value.data);
    }
    policy_pack(rig->gate.policy, &packed);
    rig_configure(rig, buffer_view(&packed), keyring);
}

/* The bytes are tried as a packed policy, and as the text of one, which must then be taken. */
static void send_policy(struct cursor bytes)
{
    const struct policy *before = rig->gate.policy;
    struct policy *policy = policy_parse(bytes, &(struct error){0});
    SCRATCH(packed);

    assert(rig_configure(rig, bytes, cursor_make(NULL, 0)) == (rig->gate.policy != before));
    if (!policy)
        return;
    policy_pack(policy, &packed);
    policy_free(policy);
    assert(rig_configure(rig, buffer_view(&packed), cursor_make(NULL, 0)));
}

static void send_own_addresses(struct cursor bytes)
{
    assert(rig_order(rig, GATE_OWN_ADDRESSES, bytes));
    assert(rig->gate.enforcer.own.count == bytes.length / sizeof(struct address));
}

static bool is_in_a_question(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || (byte && strchr("-_.:[]\n", byte));
}

/* The bytes are both `fwctl approve`'s answer, and a question that a subverted gate might leave. */
static void send_answer(struct cursor bytes)
{
    static struct supervisor supervisor;
    static struct shared_state shared;
    struct approval *approval = &shared.approvals.items[0];
    SCRATCH(text);

    memset(approval, 0, sizeof(*approval));
    memcpy(approval, bytes.data, MIN(bytes.length, sizeof(*approval)));
    shared.approvals.count = 1;
    supervisor.shared = &shared;
    supervisor.policy = rig->gate.policy;
    asking_list(&supervisor, &text);
    assert(cursor_all(buffer_view(&text), is_in_a_question));
    asking_answer(&supervisor, cursor_make(approval, sizeof(*approval)), 0, &text);
}

/* A packet is counted as one denial, whether or not it can be read. */
static void send_packet(struct cursor bytes)
{
    const uint64_t *denials = &rig->gate.enforcer.shared->totals.denials;
    _Alignas(struct nlmsghdr) char block[1024];
    struct nlmsghdr *header = mnl_nlmsg_put_header(block);
    uint64_t before = *denials;
    struct nflog drops = {0};

    bytes = cursor_take_up_to(&bytes, sizeof(block) / 2);
    header->nlmsg_type = NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_PACKET;
    mnl_nlmsg_put_extra_header(header, sizeof(struct nfgenmsg));
    mnl_attr_put(header, NFULA_PAYLOAD, bytes.length, bytes.data);
    assert(send(rig->supervisor, block, header->nlmsg_len, 0) > 0);
    assert(nflog_start(&drops, rig->gate.base, &rig->gate.enforcer, rig->gate.channel));
    nflog_stop(&drops);
    assert(*denials - before == 1);
}

void fuzz(struct cursor input)
{
    static void (*const senders[])(struct cursor) = {
        send_raw, send_keys, send_policy, send_own_addresses, send_answer, send_packet,
    };
    SCRATCH(log);

    rig = rig_open("{mode: ask, network: {allow: [a.example], deny: [b.example]}}");
    while (!cursor_at_end(&input)) {
        struct cursor part = take_part(&input);
        uint8_t kind;

        if (cursor_take_u8(&part, &kind))
            senders[kind % ARRAY_SIZE(senders)](part);
    }
    rig_close(rig, &log);
}

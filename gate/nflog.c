#include "gate/nflog.h"

#include <libmnl/libmnl.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <linux/sock_diag.h>
#include <stdio.h>

#include "base/packet.h"
#include "policies/ceiling.h"

enum {
    BATCH = 64,
    LAST_BATCH = 4096
};

static void record_packet(struct enforcer *enforcer, const struct packet *packet)
{
    struct host address = host_from_address(&packet->destination.address), named = address;
    struct protocol_text protocol = packet_protocol(packet);
    char why[64];
    struct verdict verdict = {.decision.reason = REASON_PROTOCOL,
                              .host = &named,
                              .port = packet->destination.port,
                              .why = why,
                              .remedy = ""};
    struct buffer *record;

    if (packet->protocol == IPPROTO_TCP)
        snprintf(why, sizeof(why), "a TCP connection that did not go through the gate");
    else
        snprintf(why, sizeof(why), "%s; only TCP can leave the sandbox", protocol.text);
    enforcer_name_address(enforcer, &packet->destination, &named);
    enforcer_explain(enforcer, &verdict, NULL);

    verdict.host = &address;
    record = enforcer_begin_denial(enforcer, "drop", NULL, NULL, &verdict);
    if (!record)
        return;
    json_add_string(record, "protocol", protocol.text);
    json_add_string(record, "address", address_format(&address.address).text);
    if (verdict.port)
        json_add_number(record, "port", verdict.port);
    enforcer_add_client(enforcer, record, &packet->source);
    enforcer_add_verdict(enforcer, record, &verdict);
    attribution_end(enforcer);
}

/* The program may have meant the host's loopback. The supervisor can see whether that is likely. */
static void note_closed_port(struct enforcer *enforcer, const struct packet *refusal)
{
    struct closed_ports *ports = &enforcer->shared->closed_ports;
    struct host host = host_from_address(&refusal->source);
    uint16_t port = refusal->source_port;

    for (size_t i = 0; i < ports->count; i++)
        if (ports->items[i] == port)
            return;
    if (ports->count == CLOSED_PORTS_MAX || !policy_is_localhost(&host) ||
        policy_decide(enforcer->policy, &host, port).reason == REASON_DENY_RULE ||
        ceilings_refuse(&enforcer->policy->ceilings, &host, port) ||
        policy_is_quiet(enforcer->policy, &host, port))
        return;
    ports->items[ports->count] = port;
    __atomic_add_fetch(&ports->count, 1, __ATOMIC_RELEASE);
}

static void count_unknown(struct enforcer *enforcer, uint32_t count)
{
    struct rate_limit_key key = {.event = "drop", .reason = reason_name(REASON_PROTOCOL)};

    rate_limit_add(&enforcer->shared->rate_limit, &key, count);
    enforcer->shared->totals.denials += count;
}

static int on_attribute(const struct nlattr *attribute, void *context)
{
    struct cursor payload =
        cursor_make(mnl_attr_get_payload(attribute), mnl_attr_get_payload_len(attribute));
    const struct nflog *nflog = context;
    struct packet packet;

    if (mnl_attr_get_type(attribute) != NFULA_PAYLOAD)
        return MNL_CB_OK;
    if (packet_parse(payload, &packet))
        (nflog->is_for_refusals ? note_closed_port : record_packet)(nflog->enforcer, &packet);
    else if (!nflog->is_for_refusals)
        count_unknown(nflog->enforcer, 1);
    return MNL_CB_OK;
}

static int on_notice(const struct nlmsghdr *header, void *context)
{
    return mnl_attr_parse(header, sizeof(struct nfgenmsg), on_attribute, context);
}

/* The socket outlives a gate, so this includes what was lost while there was none. */
static void count_lost(struct enforcer *enforcer, int fd)
{
    uint32_t memory[SK_MEMINFO_VARS] = {0}, *counted = &enforcer->shared->lost_notices;
    socklen_t size = sizeof(memory);

    if (getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &size) == 0 &&
        memory[SK_MEMINFO_DROPS] != *counted) {
        count_unknown(enforcer, memory[SK_MEMINFO_DROPS] - *counted);
        *counted = memory[SK_MEMINFO_DROPS];
    }
}

static void read_notices(struct nflog *nflog, int limit)
{
    int fd = event_get_fd(&nflog->readable);
    _Alignas(struct nlmsghdr) char block[8192];
    ssize_t count;

    while (limit-- > 0 && (count = recv(fd, block, sizeof(block), MSG_DONTWAIT)) > 0)
        mnl_cb_run(block, (size_t)count, 0, 0, on_notice, nflog);
    if (!nflog->is_for_refusals)
        count_lost(nflog->enforcer, fd);
}

static void on_readable(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    read_notices(context, BATCH);
}

bool nflog_start(struct nflog *nflog, struct event_base *base, struct enforcer *enforcer, int fd)
{
    nflog->enforcer = enforcer;
    event_assign(&nflog->readable, base, fd, EV_READ | EV_PERSIST, on_readable, nflog);
    return event_add(&nflog->readable, NULL) == 0;
}

void nflog_stop(struct nflog *nflog)
{
    read_notices(nflog, LAST_BATCH);
    event_del(&nflog->readable);
}

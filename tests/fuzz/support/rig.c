#include "tests/fuzz/support/rig.h"

#include <jansson.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "tests/fuzz/support/fuzz.h"

struct rig *rig_open(const char *policy)
{
    static struct rig rig;
    struct gate *gate = &rig.gate;
    struct checkpoint *checkpoint = &gate->checkpoint;
    struct error error;
    int ends[2];

    memset(&rig, 0, sizeof(rig));
    gate->base = gate->proxy.base = event_base_new();
    assert(gate->base && poller_open(&gate->proxy.poller, gate->base));
    assert(channel_open(ends) && fd_set_nonblocking(ends[0]) && fd_set_nonblocking(ends[1]));
    gate->channel = ends[0];
    rig.supervisor = ends[1];
    checkpoint->ledger = mmap(NULL, sizeof(struct ledger), PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(checkpoint->ledger != MAP_FAILED);
    checkpoint->ledger->chain = chain_first();
    checkpoint->allow_command = "fwctl allow";
    checkpoint->denials_fd = -1;
    TAILQ_INIT(&checkpoint->held);
    audit_init(&checkpoint->log, memfd_create("log", 0), "fuzzed", &checkpoint->ledger->chain);
    checkpoint->log.quota = &checkpoint->ledger->quota;
    gate_set_policy(gate, must_parse_policy(policy));
    checkpoint->resolver = resolver_new(gate->base, &(struct resolver_setup){0}, &error);
    assert(checkpoint->resolver);
    gate->proxy.checkpoint = checkpoint;
    gate->proxy.descriptor_room = 16;
    return &rig;
}

bool rig_order(struct rig *rig, enum gate_message type, struct cursor file)
{
    CLEANUP(message_close) struct message message = {0};
    AUTO_CLOSE int fd = fd_from_bytes("order", file);
    struct error error = {0};
    bool is_obeyed;

    assert(channel_send(rig->supervisor, type, cursor_make(NULL, 0), &fd, 1));
    assert(channel_receive(rig->gate.channel, &message));
    is_obeyed = orders_obey(&rig->gate, &message, &error);
    assert(is_obeyed || error.message[0]);
    message_close(&message);
    while (channel_receive(rig->supervisor, &message))
        continue;
    return is_obeyed;
}

void rig_turn(struct rig *rig)
{
    assert(event_base_loop(rig->gate.base, EVLOOP_ONCE | EVLOOP_NONBLOCK) >= 0);
    assert(audit_flush(&rig->gate.checkpoint.log));
}

static void check_chain(struct cursor log)
{
    struct chain chain = chain_first();
    struct cursor line;

    while (cursor_take_until(&log, '\n', &line)) {
        json_t *record = json_loadb((const char *)line.data, line.length,
                                    JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL);
        const char *prev = json_string_value(json_object_get(record, "prev"));

        assert(prev && strcmp(prev, chain.prev.text) == 0);
        chain_advance(&chain, line);
        json_decref(record);
    }
    assert(cursor_at_end(&log));
}

void rig_close(struct rig *rig, struct buffer *log)
{
    struct gate *gate = &rig->gate;
    struct checkpoint *checkpoint = &gate->checkpoint;

    proxy_free(&gate->proxy);
    fold_finish(&checkpoint->ledger->fold, &checkpoint->log);
    assert(audit_flush(&checkpoint->log) && checkpoint->log.owed == 0);
    assert(lseek(checkpoint->log.fd, 0, SEEK_SET) == 0 && fd_read_all(checkpoint->log.fd, log));
    check_chain(buffer_view(log));

    close(checkpoint->log.fd);
    audit_free(&checkpoint->log);
    resolver_free(checkpoint->resolver);
    free(checkpoint->own.items);
    munmap(checkpoint->ledger, sizeof(struct ledger));
    policy_free(gate->policy);
    event_del(&gate->proxy.poller.event);
    close(event_get_fd(&gate->proxy.poller.event));
    event_base_free(gate->base);
    close(gate->channel);
    close(rig->supervisor);
}

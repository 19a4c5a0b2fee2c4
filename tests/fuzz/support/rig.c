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
    struct enforcer *enforcer = &gate->enforcer;
    struct error error;
    int ends[2];

    memset(&rig, 0, sizeof(rig));
    gate->base = gate->proxy.base = event_base_new();
    assert(gate->base && poller_open(&gate->proxy.poller, gate->base));
    assert(channel_open(ends) && fd_set_nonblocking(ends[0]) && fd_set_nonblocking(ends[1]));
    gate->channel = ends[0];
    rig.supervisor = ends[1];
    enforcer->shared = mmap(NULL, sizeof(struct shared_state), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(enforcer->shared != MAP_FAILED);
    enforcer->shared->chain = chain_first();
    enforcer->allow_command = "fwctl allow";
    enforcer->denials_fd = -1;
    TAILQ_INIT(&enforcer->held);
    audit_init(&enforcer->log, memfd_create("log", 0), "fuzzed", &enforcer->shared->chain);
    enforcer->log.quota = &enforcer->shared->quota;
    gate_set_policy(gate, must_parse_policy(policy));
    enforcer->resolver = resolver_new(gate->base, &(struct resolver_setup){0}, &error);
    assert(enforcer->resolver);
    gate->proxy.enforcer = enforcer;
    gate->proxy.descriptor_room = 16;
    return &rig;
}

static bool deliver(struct rig *rig, enum gate_message type, struct cursor data, const int *fds,
                    size_t count)
{
    CLEANUP(message_close) struct message message = {0};
    struct error error = {0};
    bool is_obeyed;

    assert(channel_send(rig->supervisor, type, data, fds, count));
    assert(channel_receive(rig->gate.channel, &message));
    is_obeyed = control_handle(&rig->gate, &message, &error);
    assert(is_obeyed || error.message[0]);
    message_close(&message);
    while (channel_receive(rig->supervisor, &message))
        continue;
    return is_obeyed;
}

bool rig_order(struct rig *rig, enum gate_message type, struct cursor file)
{
    AUTO_CLOSE int fd = fd_from_bytes("order", file);

    return deliver(rig, type, cursor_make(NULL, 0), &fd, 1);
}

bool rig_configure(struct rig *rig, struct cursor packed_policy, struct cursor keyring)
{
    AUTO_CLOSE int record = fd_from_bytes("record", cursor_make(NULL, 0));
    AUTO_CLOSE int policy = fd_from_bytes("policy", packed_policy);
    AUTO_CLOSE int keys = fd_from_bytes("keys", keyring);

    return deliver(rig, GATE_CONFIGURE, cursor_make(&(uint8_t){OCCASION_NEW_POLICY}, 1),
                   (int[]){record, policy, keys}, CONFIGURE_FILES);
}

void rig_turn(struct rig *rig)
{
    assert(event_base_loop(rig->gate.base, EVLOOP_ONCE | EVLOOP_NONBLOCK) >= 0);
    assert(audit_flush(&rig->gate.enforcer.log));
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
    struct enforcer *enforcer = &gate->enforcer;

    proxy_free(&gate->proxy);
    rate_limit_finish(&enforcer->shared->rate_limit, &enforcer->log);
    assert(audit_flush(&enforcer->log) && enforcer->log.owed == 0);
    assert(lseek(enforcer->log.fd, 0, SEEK_SET) == 0 && fd_read_all(enforcer->log.fd, log));
    check_chain(buffer_view(log));

    close(enforcer->log.fd);
    audit_free(&enforcer->log);
    resolver_free(enforcer->resolver);
    free(enforcer->own.items);
    munmap(enforcer->shared, sizeof(struct shared_state));
    policy_free(gate->policy);
    event_del(&gate->proxy.poller.event);
    close(event_get_fd(&gate->proxy.poller.event));
    event_base_free(gate->base);
    close(gate->channel);
    close(rig->supervisor);
}

size_t count_records(struct cursor log, const char *event)
{
    struct cursor line;
    size_t count = 0;

    while (cursor_take_until(&log, '\n', &line))
        count += holds(line, event);
    return count;
}

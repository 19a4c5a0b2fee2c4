#include "gate/init_channel.h"

#include <errno.h>

#include "base/clock.h"
#include "gate/spawn.h"
#include "gate/state.h"

enum {
    BATCH = 1024, /* more than the channel holds */
    SPAWN_RECORD_MAX = 8 * sizeof(struct spawn_message),
};

static void count_spawns(struct gate *gate, uint64_t count, const char *why)
{
    struct error notice;

    if (count == 0 || !rate_limit_count_spawns(&gate->enforcer.shared->rate_limit, count))
        return;
    error_set(&notice, "the trace is incomplete: some programs are only counted, since %s", why);
    channel_send_text(gate->channel, GATE_NOTICE, notice.message);
}

static void take_spawn(struct gate *gate, const struct spawn_head *head, struct cursor strings)
{
    AUTO_BUFFER struct buffer members = buffer_make(SPAWN_RECORD_MAX);
    struct rate_limit *limiter = &gate->enforcer.shared->rate_limit;
    struct audit_log *log = &gate->enforcer.log;
    uint64_t room = rate_limit_spawn_room(limiter, log, clock_now());

    count_spawns(gate, head->unrecorded,
                 "the gate did not keep up, or the trace has had its share of limits.cpu_time");
    if (!head->pid)
        return;
    if (room > MIN(strings.length, SPAWN_COMMAND_MAX))
        spawn_format(head, strings, buffer_view(&gate->proxy.keys.items), &members);
    if (buffer_length(&members) > 0 && buffer_length(&members) < room && !members.failed)
        rate_limit_write_spawn(limiter, log, buffer_view(&members));
    else
        count_spawns(gate, 1, "the log has no more room for them; see limits.log");
}

void init_channel_receive(struct gate *gate)
{
    static union {
        struct owner_reply reply;
        struct spawn_message spawn;
    } message;
    struct enforcer *enforcer = &gate->enforcer;

    for (int i = 0; i < BATCH && enforcer->attribution.is_open; i++) {
        ssize_t count =
            recv(enforcer->attribution.channel, &message, sizeof(message), MSG_DONTWAIT);
        struct cursor bytes = cursor_make(&message, (size_t)MAX(count, 0));

        if (count < 0 && errno == EAGAIN)
            break;
        /* An init that left requests unread gives ECONNRESET once, ahead of what it had sent. */
        if (count == 0 || (count < 0 && errno != ECONNRESET))
            attribution_close(enforcer);
        else if (message.reply.serial && bytes.length > offsetof(struct owner_reply, program))
            attribution_take_reply(enforcer, &message.reply);
        else if (!message.reply.serial && cursor_skip(&bytes, sizeof(message.spawn.head)))
            take_spawn(gate, &message.spawn.head, bytes);
    }
}

/* What the gate does with each message from the supervisor. */
#include <malloc.h>
#include <poll.h>

#include "audit/seal.h"
#include "base/fd.h"
#include "base/yield.h"
#include "gate/init_channel.h"
#include "gate/state.h"
#include "policies/pack.h"

enum {
    MMAP_THRESHOLD = 1 << 20
};

struct control_message {
    struct message *message;
    struct cursor files[CONFIGURE_FILES]; /* what its descriptors hold */
};

static bool take_descriptors(struct gate *gate, const struct control_message *received,
                             struct error *error)
{
    return listeners_add(gate, received->message, error);
}

static void configure_resolver(struct gate *gate)
{
    if (gate->policy)
        resolver_configure(gate->enforcer.resolver, &gate->resolv_conf,
                           gate->policy->network.resolvers, gate->policy->network.resolver_count);
}

static bool take_resolv_conf(struct gate *gate, const struct control_message *received,
                             UNUSED struct error *error)
{
    resolv_conf_parse(received->files[0], &gate->resolv_conf);
    configure_resolver(gate);
    return true;
}

static bool take_hosts(struct gate *gate, const struct control_message *received,
                       struct error *error)
{
    return hosts_load(resolver_hosts(gate->enforcer.resolver), received->files[0]) ||
           error_no_memory(error);
}

static bool take_own_addresses(struct gate *gate, const struct control_message *received,
                               struct error *error)
{
    struct own_addresses *own = &gate->enforcer.own;

    free(own->items);
    own->count = received->files[0].length / sizeof(*own->items);
    own->items = calloc(own->count + 1, sizeof(*own->items));
    if (!own->items)
        return error_no_memory(error);
    if (own->count > 0)
        memcpy(own->items, received->files[0].data, own->count * sizeof(*own->items));
    return true;
}

static bool record(struct gate *gate, const char *event, struct cursor members, struct error *error)
{
    struct audit_log *log = &gate->enforcer.log;

    json_add_members(audit_begin(log, event), members);
    audit_end(log);
    return !log->loss ||
           error_set(error, "cannot write the log's `%s` record: %s", event, audit_failure(log));
}

/* For records that a workload may be able to cause again and again. */
static bool record_or_count(struct gate *gate, const char *event, struct cursor members,
                            struct error *error)
{
    if (audit_room(&gate->enforcer.log, AUDIT_SUPERVISOR) > members.length)
        return record(gate, event, members, error);
    rate_limit_add(&gate->enforcer.shared->rate_limit, &(struct rate_limit_key){.event = event}, 1);
    return true;
}

static bool take_record(struct gate *gate, const struct control_message *received,
                        struct error *error)
{
    return record_or_count(gate, (const char *)received->message->data, received->files[0], error);
}

static bool commit_record(struct gate *gate, const struct control_message *received,
                          struct error *error)
{
    struct audit_log *log = &gate->enforcer.log;
    const char *refusal;

    init_channel_receive(gate); /* a command's programs come before its `exit` */
    refusal = audit_room(log, AUDIT_SUPERVISOR) > received->files[0].length
                  ? ""
                  : "it has reached limits.log";
    return take_record(gate, received, error) &&
           (channel_send_text(gate->channel, GATE_DONE,
                              audit_flush(log) ? refusal : audit_failure(log)) ||
            error_errno(error, "cannot answer the supervisor"));
}

static bool begin_settling(struct gate *gate, UNUSED const struct control_message *received,
                           UNUSED struct error *error)
{
    gate->is_settling = true;
    return true;
}

static bool answer_done(struct gate *gate, struct error *error)
{
    audit_flush(&gate->enforcer.log);
    return channel_send_text(gate->channel, GATE_DONE, "") ||
           error_errno(error, "cannot answer the supervisor");
}

static bool take_event(struct gate *gate, const struct control_message *received,
                       struct error *error)
{
    struct denial_event event;

    memcpy(&event, received->message->data, sizeof(event));
    enforcer_take_event(&gate->enforcer, &event);
    return answer_done(gate, error);
}

static bool record_occasion(struct gate *gate, enum gate_occasion occasion, struct cursor members,
                            struct error *error)
{
    struct audit_log *log = &gate->enforcer.log;

    switch (occasion) {
    case OCCASION_START:
        log->quota->start_size = members.length;
        if (audit_room(log, AUDIT_TRAFFIC) <= members.length)
            return error_set(error, "limits.log leaves no room after the `start` record; raise it");
        return record(gate, "start", members, error);
    case OCCASION_RESTART:
        return record_or_count(gate, "restart", members, error);
    case OCCASION_NEW_POLICY:
        return record(gate, "policy", members, error);
    case OCCASION_NEW_KEYS:
        return record_or_count(gate, "policy", members, error);
    default:
        return true;
    }
}

static bool serve(struct gate *gate, struct error *error)
{
    if (!audit_flush(&gate->enforcer.log))
        return error_set(error, "cannot write the log %s: %s", gate->setup.log_name,
                         audit_failure(&gate->enforcer.log));
    gate->is_serving = true;
    return listeners_start(gate, error);
}

/*
 * The loop turns while the new policy is built, while connections are rechecked and while the old
 * policy is freed, but not during the swap. Nothing holds on to a rule from one event to the next.
 */
static bool configure(struct gate *gate, const struct control_message *received,
                      struct error *error)
{
    enum gate_occasion occasion = received->message->data[0];
    struct policy *old = gate->policy, *policy;

    /* Else glibc raises it at a large free, and calloc then clears large arrays in one step. That
     * also stops it from raising the trim threshold, which at 128 KiB is less than one buffer. */
    if (old) {
        mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD);
        mallopt(M_TRIM_THRESHOLD, 2 * MMAP_THRESHOLD);
    }
    policy = policy_unpack(received->files[CONFIGURE_POLICY], error);
    if (!policy)
        return false;
    gate_set_policy(gate, policy);
    gate->policy_hash = gate->enforcer.shared->reloads.policy_hash;
    /* The record comes before those of the connections that are cut. */
    if (!record_occasion(gate, occasion, received->files[CONFIGURE_RECORD], error) ||
        !proxy_set_keys(&gate->proxy, received->files[CONFIGURE_KEYS], error)) {
        yield_end(); /* no client may meet an order that is half carried out */
        policy_free(old);
        return false;
    }
    configure_resolver(gate);
    enforcer_release(&gate->enforcer);
    proxy_recheck(&gate->proxy);
    policy_free(old);
    return (occasion > OCCASION_RESTART || serve(gate, error)) && answer_done(gate, error);
}

/* A no also cuts what an earlier yes let through. */
static bool take_answer(struct gate *gate, const struct control_message *received,
                        struct error *error)
{
    struct cursor members = received->files[0], bytes;
    struct approvals *approvals = &gate->enforcer.shared->approvals;
    struct approval answer;

    if (!cursor_take(&members, sizeof(answer), &bytes))
        return error_set(error, "the answer is malformed");
    memcpy(&answer, bytes.data, sizeof(answer));
    if (!approvals_have_room(approvals, &answer))
        return channel_send_text(gate->channel, GATE_DONE,
                                 "there is no room for more answers; use `fwctl allow`") ||
               error_errno(error, "cannot answer the supervisor");
    /* The record comes first, since the answer would outlive a gate that lost it. */
    if (!record(gate, "policy", members, error))
        return false;
    audit_flush(&gate->enforcer.log);
    approvals_answer(approvals, &answer);
    proxy_mark_stale(&gate->proxy);
    enforcer_release(&gate->enforcer);
    proxy_recheck(&gate->proxy);
    return answer_done(gate, error);
}

static bool take_seal(struct gate *gate, const struct control_message *received,
                      UNUSED struct error *error)
{
    struct audit_log *log = &gate->enforcer.log;
    struct seal seal;

    memcpy(&seal, received->message->data, sizeof(seal));
    /* With no room, the last one will do. */
    if (audit_room(log, AUDIT_SUPERVISOR) == 0 || seal_append(log, &seal))
        gate->enforcer.shared->seals++;
    return true;
}

/* A seal covers the record just before it, so one that comes after another record is dropped. */
static bool pause_for_seal(struct gate *gate, const struct control_message *received,
                           struct error *error)
{
    CLEANUP(message_close) struct message next = {0};
    struct audit_log *log = &gate->enforcer.log;
    int wait_ms = received->message->data[0];

    audit_flush(log);
    if (!channel_send(gate->channel, GATE_HEAD, cursor_make(&log->next, sizeof(log->next)), NULL,
                      0) ||
        poll(&(struct pollfd){.fd = gate->channel, .events = POLLIN}, 1, wait_ms) <= 0 ||
        !channel_receive(gate->channel, &next))
        return true;
    return control_handle(gate, &next, error);
}

static bool take_log(struct gate *gate, const struct control_message *received, struct error *error)
{
    struct audit_log *log = &gate->enforcer.log;
    int old = log->fd;

    if (received->message->fd_count != 1)
        return error_set(error, "no log came");
    audit_flush(log);
    audit_switch(log, fd_steal(&received->message->fds[0]));
    fd_close(&old);
    return record_or_count(gate, "rotate",
                           cursor_make(received->message->data, received->message->length),
                           error) &&
           answer_done(gate, error);
}

static bool answer_ping(struct gate *gate, UNUSED const struct control_message *received,
                        UNUSED struct error *error)
{
    bool is_open = audit_is_open(&gate->enforcer.log);

    channel_send(gate->channel, GATE_PONG, cursor_make(&is_open, sizeof(is_open)), NULL, 0);
    return true;
}

static bool begin_drain(struct gate *gate, const struct control_message *received,
                        struct error *error)
{
    uint64_t delay;

    memcpy(&delay, received->message->data, sizeof(delay));
    return drain_begin(gate, delay) || error_no_memory(error);
}

static bool stop(struct gate *gate, const struct control_message *received,
                 UNUSED struct error *error)
{
    gate->is_stopping = true;
    gate->should_drain = received->message->data[0];
    return true;
}

static const struct {
    bool (*handle)(struct gate *gate, const struct control_message *received, struct error *error);
    size_t file_count;
} handlers[] = {
    [GATE_DESCRIPTORS] = {take_descriptors, 0},
    [GATE_RESOLV_CONF] = {take_resolv_conf, 1},
    [GATE_HOSTS] = {take_hosts, 1},
    [GATE_OWN_ADDRESSES] = {take_own_addresses, 1},
    [GATE_CONFIGURE] = {configure, CONFIGURE_FILES},
    [GATE_RECORD] = {take_record, 1},
    [GATE_COMMIT] = {commit_record, 1},
    [GATE_SETTLE] = {begin_settling, 0},
    [GATE_EVENT] = {take_event, 0},
    [GATE_LOG] = {take_log, 0},
    [GATE_ANSWER] = {take_answer, 1},
    [GATE_PAUSE] = {pause_for_seal, 0},
    [GATE_SEAL] = {take_seal, 0},
    [GATE_PING] = {answer_ping, 0},
    [GATE_DRAIN] = {begin_drain, 0},
    [GATE_STOP] = {stop, 0},
};

bool control_handle(struct gate *gate, struct message *message, struct error *error)
{
    struct control_message received = {.message = message};
    struct buffer files[CONFIGURE_FILES];
    size_t count;
    bool ok = true;

    if (message->type >= ARRAY_SIZE(handlers) || !handlers[message->type].handle ||
        message->fd_count < handlers[message->type].file_count)
        return error_set(error, "message %u is unknown, or lacks a file", message->type);
    for (count = 0; ok && count < handlers[message->type].file_count; count++) {
        files[count] = buffer_make(GATE_FILE_MAX);
        ok = fd_read_all(message->fds[count], &files[count]) ||
             error_errno(error, "cannot read message %u", message->type);
        received.files[count] = buffer_view(&files[count]);
    }
    ok = ok && handlers[message->type].handle(gate, &received, error);
    while (count > 0)
        buffer_free(&files[--count]);
    return ok;
}

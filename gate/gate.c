#include "gate/gate.h"

#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/units.h"
#include "base/yield.h"
#include "gate/confine.h"
#include "gate/init_channel.h"
#include "gate/state.h"

enum {
    TICK_MS = 500,
    /* Listeners, upstream DNS, pipes, DNS clients and scrapers: all but proxied connections. */
    RESERVED_DESCRIPTORS = 64 + 2 * PIPES_MAX + DNS_TCP_CLIENTS_MAX + SCRAPERS_MAX,
    /* At the end, what clients sent goes on being delivered while it moves, up to a point. */
    DRAIN_POLL_MS = 10,
    DRAIN_STALL_MS = 5000,
    DRAIN_MAX_MS = 30000,
};

struct loop {
    struct gate gate;
    struct event control;
    struct event tick;
    bool log_worked;
    uint64_t limit_announced; /* the one that the log was said to have reached, or 0 */
    size_t denials_announced;
    bool has_message;
    bool has_failed;
    struct error error;
};

static void on_control(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct loop *loop = context;

    loop->has_message = true;
}

/* It also makes the loop turn, which tries again to write a log that failed. */
static void on_tick(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct gate *gate = context;

    if (!gate->is_serving)
        return;
    attribution_expire(&gate->enforcer, clock_now());
    rate_limit_emit(&gate->enforcer.shared->rate_limit, &gate->enforcer.log, clock_now());
    enforcer_explain_meant(&gate->enforcer, clock_now());
    if (approvals_expire(&gate->enforcer.shared->approvals, clock_now()))
        enforcer_release(&gate->enforcer);
    proxy_tick(&gate->proxy);
}

static void announce_log(struct loop *loop)
{
    const struct audit_log *log = &loop->gate.enforcer.log;
    uint64_t reached = audit_is_full(log) ? log->quota->limit : 0;
    struct error notice;

    if (audit_works(log) == loop->log_worked && reached == loop->limit_announced)
        return;
    if (!audit_works(log))
        error_set(&notice,
                  "cannot write the log: %s; new traffic is refused until it can be written",
                  audit_failure(log));
    else if (reached)
        error_set(&notice,
                  "the log has reached limits.log (%s), so new traffic is refused; raise "
                  "limits.log in the policy, and run: fwctl reload %s",
                  size_format(reached).text, log->sandbox);
    else
        error_set(&notice, "the log can be written again; new traffic may pass");
    if (channel_send_text(loop->gate.channel, GATE_NOTICE, notice.message)) {
        loop->log_worked = audit_works(log);
        loop->limit_announced = reached;
    }
}

/* A Unix socket is writable only while it is three quarters empty, which leaves room to answer. */
static bool has_room_for_news(int channel)
{
    return poll(&(struct pollfd){.fd = channel, .events = POLLOUT}, 1, 0) > 0;
}

/*
 * A lost record ends the gate, and with it whatever the record covered; the next gate's `restart`
 * shows the gap. The channel never blocks: a message that does not fit is sent after the next turn.
 */
static void end_turn(struct loop *loop)
{
    struct enforcer *enforcer = &loop->gate.enforcer;
    struct renewal_queue *renewals = &loop->gate.proxy.keys.renewals;
    const char *name;
    size_t denials;

    audit_flush(&enforcer->log);
    if (enforcer->log.loss) {
        loop->has_failed = !error_set(&loop->error, "%s", audit_failure(&enforcer->log));
        return;
    }
    if (loop->gate.is_serving)
        announce_log(loop);
    while ((name = renewal_queue_unsent(renewals)) &&
           channel_send_text(loop->gate.channel, GATE_RENEW, name))
        renewal_queue_mark_sent(renewals);
    denials = denials_count(&enforcer->shared->denials) +
              denials_count(&enforcer->shared->failures) + enforcer->shared->questions +
              enforcer->shared->closed_ports.count + enforcer->shared->feed.count;
    if (denials != loop->denials_announced && has_room_for_news(loop->gate.channel) &&
        channel_send_text(loop->gate.channel, GATE_DENIALS, ""))
        loop->denials_announced = denials;
}

static void run_events(struct loop *loop, int flags)
{
    if (!loop->has_failed && event_base_loop(loop->gate.base, flags) < 0)
        loop->has_failed = !error_errno(&loop->error, "the event loop failed");
}

/* A turn in the midst of a message. The next message waits. */
static void on_yield(void *context)
{
    struct loop *loop = context;

    run_events(loop, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    if (!loop->has_failed)
        end_turn(loop);
}

/* Not in a callback, since libevent's loop cannot be entered from one. */
static void take_message(struct loop *loop)
{
    CLEANUP(message_close) struct message message = {0};

    if (loop->gate.is_serving)
        yield_begin(on_yield, loop);
    if (!channel_receive(loop->gate.channel, &message))
        loop->has_failed = !error_errno(&loop->error, "cannot hear the supervisor");
    else if (!control_handle(&loop->gate, &message, &loop->error))
        loop->has_failed = true;
    yield_end();
    loop->has_message = false;
}

static void turn(struct loop *loop, int flags)
{
    run_events(loop, flags);
    if (!loop->has_failed && loop->has_message)
        take_message(loop);
    if (!loop->has_failed)
        end_turn(loop);
}

/* A connection is first queued on a listener, may then await its program's name, and its denial
 * too. */
static void settle(struct loop *loop)
{
    struct enforcer *enforcer = &loop->gate.enforcer;

    loop->gate.is_settling = false;
    event_del(&loop->control);
    listeners_accept_queued(&loop->gate);
    turn(loop, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    for (int wait = 0; wait < 2; wait++) {
        uint64_t serial = enforcer->attribution.serial;

        while (!loop->has_failed && attribution_awaits(enforcer, serial))
            turn(loop, EVLOOP_ONCE);
    }
    if (event_add(&loop->control, NULL) < 0)
        loop->has_failed = !error_no_memory(&loop->error);
}

static void deliver_the_rest(struct loop *loop)
{
    struct timeval poll = clock_interval(DRAIN_POLL_MS);
    uint64_t start = clock_now(), moved_at = start, progress, last_progress = 0;

    listeners_stop(&loop->gate);
    evtimer_add(&loop->tick, &poll);
    while (!loop->has_failed && proxy_count_undelivered(&loop->gate.proxy, &progress) > 0) {
        uint64_t now = clock_now();

        if (progress != last_progress)
            moved_at = now;
        last_progress = progress;
        if (now - moved_at >= DRAIN_STALL_MS || now - start >= DRAIN_MAX_MS) {
            channel_send_text(loop->gate.channel, GATE_NOTICE,
                              "a server had not yet taken all that the command sent it, and may "
                              "not get the rest");
            break;
        }
        turn(loop, EVLOOP_ONCE);
    }
}

static void shut_down(struct loop *loop)
{
    struct gate *gate = &loop->gate;
    struct audit_log *log = &gate->enforcer.log;

    init_channel_receive(gate);
    listeners_stop(gate);
    dns_tcp_free(&gate->dns_tcp);
    metrics_free(&gate->metrics);
    proxy_free(&gate->proxy);
    attribution_expire(&gate->enforcer, UINT64_MAX);
    enforcer_explain_meant(&gate->enforcer, clock_now() + EXPANSION_HOLD_MS);
    if (!loop->has_failed) /* else the next gate has the counts */
        rate_limit_finish(&gate->enforcer.shared->rate_limit, log);
    if (!audit_flush(log) && !loop->has_failed)
        loop->has_failed =
            !error_set(&loop->error, "cannot write the log's last records: %s", audit_failure(log));
}

/* Each connection takes two descriptors. */
static size_t raise_descriptor_limit(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &limit) < 0)
        getrlimit(RLIMIT_NOFILE, &limit);
    return (limit.rlim_cur - MIN(RESERVED_DESCRIPTORS, limit.rlim_cur / 2)) / 2;
}

/* It gives up its uid before it maps the state, since a segment belongs to the new one. */
static bool set_up(struct gate *gate, int *log_fd, struct error *error)
{
    CLEANUP(message_close) struct message message = {0};
    struct gate_memory *memory;

    if (!channel_receive(GATE_CHANNEL, &message))
        return error_errno(error, "cannot hear the supervisor");
    if (message.type != GATE_SETUP || message.length != sizeof(gate->setup) ||
        message.fd_count != 2)
        return error_set(error, "the first message is no set-up");
    memcpy(&gate->setup, message.data, sizeof(gate->setup));
    *log_fd = fd_steal(&message.fds[0]);
    if (!confine_detach(&(struct confinement){GATE_NAME, gate->setup.uid,
                                              (int[]){GATE_CHANNEL, *log_fd, message.fds[1]}, 3,
                                              gate->setup.is_detached},
                        error))
        return false;
    memory = gate->setup.uses_segment ? shmat(gate->setup.segment, NULL, 0)
                                      : mmap(NULL, sizeof(*memory), PROT_READ | PROT_WRITE,
                                             MAP_SHARED, message.fds[1], 0);
    if (memory == MAP_FAILED)
        return error_errno(error, "the gate cannot map its state");
    hash_set_key(memory->hash_key);
    gate->enforcer.shared = &memory->state;
    return true;
}

static bool assemble(struct loop *loop, int log_fd, struct error *error)
{
    struct gate *gate = &loop->gate;
    const struct gate_setup *setup = &gate->setup;
    struct shared_state *shared = gate->enforcer.shared;
    struct timeval tick = clock_interval(TICK_MS);

    gate->base = event_base_new();
    if (!gate->base || !poller_open(&gate->proxy.poller, gate->base) ||
        !fd_set_nonblocking(GATE_CHANNEL))
        return error_errno(error, "cannot make an event loop");
    gate->channel = GATE_CHANNEL;
    gate->enforcer.allow_command = setup->allow_command;
    gate->enforcer.denials_fd = -1;
    TAILQ_INIT(&gate->enforcer.held);
    gate->enforcer.names_clients = setup->names_clients;
    gate->enforcer.attribution.is_tracing = setup->is_tracing;
    audit_init(&gate->enforcer.log, log_fd, setup->sandbox, &shared->chain);
    gate->enforcer.log.quota = &shared->quota;
    gate->proxy.base = gate->base;
    gate->proxy.enforcer = &gate->enforcer;
    gate->proxy.descriptor_room = raise_descriptor_limit();
    dns_tcp_init(&gate->dns_tcp, gate->base, &gate->enforcer);
    TAILQ_INIT(&gate->metrics.scrapers);

    loop->log_worked = true;
    event_assign(&loop->control, gate->base, gate->channel, EV_READ | EV_PERSIST, on_control, loop);
    event_assign(&loop->tick, gate->base, -1, EV_PERSIST, on_tick, gate);
    if (event_add(&loop->control, NULL) < 0 || event_add(&loop->tick, &tick) < 0)
        return error_errno(error, "cannot make an event loop");
    gate->enforcer.resolver = resolver_new(gate->base, &setup->resolver, error);
    return gate->enforcer.resolver != NULL;
}

static bool run(struct loop *loop)
{
    struct error *error = &loop->error;
    int log_fd = -1, landlock;

    if (!set_up(&loop->gate, &log_fd, error) || !assemble(loop, log_fd, error) ||
        !confine_files(&landlock, error) || !confine_system_calls(error))
        return false;
    /* If the supervisor died before its death could signal us, this fails. */
    if (!channel_send(GATE_CHANNEL, GATE_CONFINED, cursor_make(&landlock, sizeof(landlock)), NULL,
                      0))
        return error_errno(error, "cannot answer the supervisor");
    while (!loop->has_failed && !loop->gate.is_stopping) {
        turn(loop, EVLOOP_ONCE);
        if (loop->gate.is_settling && !loop->has_failed)
            settle(loop);
    }
    if (!loop->has_failed)
        turn(loop, EVLOOP_ONCE | EVLOOP_NONBLOCK); /* for what is queued on the listeners */
    if (loop->gate.should_drain)
        deliver_the_rest(loop);
    shut_down(loop);
    return !loop->has_failed;
}

/* libevent allocates only when its tables grow. Without that memory it would drop a timer, and
 * what waits on it would hang for good, so a new gate is the better end. */
static void *reallocate_or_end(void *old, size_t size)
{
    void *memory = realloc(old, size);

    if (!memory && size > 0) {
        channel_send_text(GATE_CHANNEL, GATE_FAILED, "out of memory");
        _exit(EXIT_FAILURE);
    }
    return memory;
}

static void *allocate_or_end(size_t size)
{
    return reallocate_or_end(NULL, size);
}

void gate_main(void)
{
    static struct loop loop; /* zeroed, and its pages untouched until they are needed */

    event_set_mem_functions(allocate_or_end, reallocate_or_end, free);
    if (run(&loop))
        _exit(EXIT_SUCCESS);
    channel_send_text(GATE_CHANNEL, GATE_FAILED, loop.error.message);
    _exit(EXIT_FAILURE);
}

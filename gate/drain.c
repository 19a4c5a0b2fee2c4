#include "gate/drain.h"

#include "base/clock.h"
#include "gate/state.h"

enum {
    POLL_MS = 100
};

static bool come_back_in(struct drain *drain, uint64_t milliseconds)
{
    struct timeval interval = clock_interval(milliseconds);

    return evtimer_add(&drain->timer, &interval) == 0;
}

static void for_each_entrance(struct gate *gate, void (*act)(struct acceptor *acceptor))
{
    for (size_t i = 0; i < gate->listener_count; i++)
        if (gate->listeners[i].is_running && gate->listeners[i].kind == DESCRIPTOR_EXPLICIT)
            act(&gate->listeners[i].acceptor);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct gate *gate = context;
    struct drain *drain = &gate->drain;

    if (drain->stage == DRAIN_ANNOUNCED) {
        for_each_entrance(gate, acceptor_ignore_handshakes);
        drain->stage = DRAIN_CLOSING;
        come_back_in(drain, GATE_HANDSHAKE_WAIT_MS);
        return;
    }
    if (drain->stage == DRAIN_CLOSING)
        for_each_entrance(gate, acceptor_close);
    drain->stage = DRAIN_WAITING;
    proxy_wind_down(&gate->proxy);
    if (gate->proxy.session_count > 0 || !channel_send_text(gate->channel, GATE_DRAINED, ""))
        come_back_in(drain, POLL_MS);
}

bool drain_begin(struct gate *gate, uint64_t delay_ms)
{
    struct drain *drain = &gate->drain;

    if (drain->stage != DRAIN_NOT)
        return true;
    drain->stage = DRAIN_ANNOUNCED;
    evtimer_assign(&drain->timer, gate->base, on_timer, gate);
    return come_back_in(drain, delay_ms);
}

#include "gate/drain.h"

#include "base/clock.h"
#include "gate/state.h"

enum {
    POLL_MS = 100
};

static bool come_back_in(struct leaving *leaving, uint64_t milliseconds)
{
    struct timeval interval = clock_interval(milliseconds);

    return evtimer_add(&leaving->timer, &interval) == 0;
}

static void for_each_entrance(struct gate *gate, void (*act)(struct acceptor *acceptor))
{
    for (size_t i = 0; i < gate->service_count; i++)
        if (gate->services[i].is_running && gate->services[i].kind == DESCRIPTOR_EXPLICIT)
            act(&gate->services[i].acceptor);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct gate *gate = context;
    struct leaving *leaving = &gate->leaving;

    if (leaving->stage == LEAVING_ANNOUNCED) {
        for_each_entrance(gate, acceptor_ignore_newcomers);
        leaving->stage = LEAVING_CLOSING;
        come_back_in(leaving, GATE_HANDSHAKE_WAIT_MS);
        return;
    }
    if (leaving->stage == LEAVING_CLOSING)
        for_each_entrance(gate, acceptor_close);
    leaving->stage = LEAVING_DRAINING;
    proxy_wind_down(&gate->proxy);
    if (gate->proxy.session_count > 0 || !channel_send_text(gate->channel, GATE_DRAINED, ""))
        come_back_in(leaving, POLL_MS);
}

bool leaving_begin(struct gate *gate, uint64_t delay_ms)
{
    struct leaving *leaving = &gate->leaving;

    if (leaving->stage != LEAVING_NOT)
        return true;
    leaving->stage = LEAVING_ANNOUNCED;
    evtimer_assign(&leaving->timer, gate->base, on_timer, gate);
    return come_back_in(leaving, delay_ms);
}

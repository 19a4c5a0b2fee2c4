/* A shared proxy's way out, in which no client loses a connection. */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>
#include <stdbool.h>

enum leaving_stage {
    LEAVING_NOT,
    LEAVING_ANNOUNCED, /* /readyz fails, but clients are still taken */
    LEAVING_CLOSING,   /* the handshakes that have begun may finish */
    LEAVING_DRAINING,
};

struct leaving {
    enum leaving_stage stage;
    struct event timer;
};

struct gate;

/* It ends with GATE_DRAINED. */
bool leaving_begin(struct gate *gate, uint64_t delay_ms);

/* A shared proxy's way out, in which no client loses a connection. */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>
#include <stdbool.h>

enum drain_stage {
    DRAIN_NOT,
    DRAIN_ANNOUNCED, /* /readyz fails, but clients are still taken */
    DRAIN_CLOSING,   /* the handshakes that have begun may finish */
    DRAIN_WAITING,
};

struct drain {
    enum drain_stage stage;
    struct event timer;
};

struct gate;

/* It ends with GATE_DRAINED. */
bool drain_begin(struct gate *gate, uint64_t delay_ms);

/* Logs the packets that the ruleset rejected, as NFLOG reports them. */
#pragma once

#include <event2/event_struct.h>

#include "enforce/enforcer.h"

struct drops {
    struct checkpoint *checkpoint;
    struct event readable;
};

bool drops_start(struct drops *drops, struct event_base *base, struct checkpoint *checkpoint,
                 int fd);

/* Logs what is still queued, first. */
void drops_stop(struct drops *drops);

/* Logs the packets that the ruleset rejected, as NFLOG reports them. */
#pragma once

#include <event2/event_struct.h>

#include "enforce/enforcer.h"

struct nflog {
    struct enforcer *enforcer;
    struct event readable;
    bool is_for_refusals; /* see DESCRIPTOR_REFUSALS; the caller sets it */
};

bool nflog_start(struct nflog *nflog, struct event_base *base, struct enforcer *enforcer, int fd);

/* Logs what is still queued, first. */
void nflog_stop(struct nflog *nflog);

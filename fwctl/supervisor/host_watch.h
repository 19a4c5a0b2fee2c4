/*
 * Follows what the gate needs to know of this machine, but cannot read for itself: resolv.conf, the
 * hosts file and the machine's own addresses.
 */
#pragma once

#include <event2/event.h>
#include <sys/stat.h>

#include "gate/protocol.h"

struct host_fact {
    enum gate_message message;
    const char *path; /* NULL for the addresses */
    struct stat seen;
    struct buffer content;
    bool is_stale; /* the last read failed, so each poll tries again */
};

enum {
    HOST_RESOLV_CONF,
    HOST_HOSTS,
    HOST_ADDRESSES,
    HOST_FACT_COUNT
};

struct host_watch {
    struct host_fact facts[HOST_FACT_COUNT];
    void (*on_change)(void *context, const struct host_fact *fact);
    void *context;
    struct event *poll;
    struct event *address_changes;
};

/* Reads the facts now, and calls `on_change` from the loop when one changes. */
bool host_watch_start(struct host_watch *watch, struct event_base *base, const char *resolv_conf,
                      void (*on_change)(void *, const struct host_fact *), void *context,
                      struct error *error);

/* Safe on a zeroed watch. */
void host_watch_free(struct host_watch *watch);

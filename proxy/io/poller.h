/*
 * Watches connections' sockets, from within libevent's loop. libevent reports an error as it does
 * data, so its users must read each socket until that fails; and it takes a call to forget a socket
 * that is about to be closed, and 160 bytes to remember it. This does without all three.
 */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>
#include <stdbool.h>
#include <sys/epoll.h>

enum {
    POLLER_BATCH = 64
};

struct watch {
    void (*on_edge)(struct watch *watch, uint32_t events);
};

struct poller {
    struct event_base *base;
    struct event event;
    struct epoll_event batch[POLLER_BATCH];
    int next, count; /* of the batch in hand */
};

/* These two set errno on failure. */
bool poller_open(struct poller *poller, struct event_base *base);
bool poller_add(struct poller *poller, int fd, struct watch *watch);

/* Call it as the socket is closed, which must have no other descriptor. */
void poller_forget(struct poller *poller, const struct watch *watch);

/* Something that sleeps in a queue until its owner is woken: first in, first out. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

TAILQ_HEAD(waiters, waiter);

struct waiter {
    void (*wake)(struct waiter *waiter);
    struct waiters *queue; /* NULL unless it is waiting */
    TAILQ_ENTRY(waiter) link;
};

void waiter_enqueue(struct waiter *waiter, struct waiters *queue);

/* Takes it out of its queue, if it is in one, without waking it. */
void waiter_cancel(struct waiter *waiter);

/* Wakes those that wait now. One that joins meanwhile stays for the next call. */
void waiters_wake(struct waiters *queue);

static inline bool waiter_is_first(const struct waiter *waiter)
{
    return waiter->queue && TAILQ_FIRST(waiter->queue) == waiter;
}

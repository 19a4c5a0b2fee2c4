#include "base/waiter.h"

#include <assert.h>
#include <stddef.h>

void waiter_enqueue(struct waiter *waiter, struct waiters *queue)
{
    assert(!waiter->queue);
    waiter->queue = queue;
    TAILQ_INSERT_TAIL(queue, waiter, link);
}

void waiter_cancel(struct waiter *waiter)
{
    if (waiter->queue)
        TAILQ_REMOVE(waiter->queue, waiter, link);
    waiter->queue = NULL;
}

void waiters_wake(struct waiters *queue)
{
    struct waiters due = TAILQ_HEAD_INITIALIZER(due);
    struct waiter *waiter;

    while ((waiter = TAILQ_FIRST(queue))) {
        waiter_cancel(waiter);
        waiter_enqueue(waiter, &due);
    }
    while ((waiter = TAILQ_FIRST(&due))) {
        waiter_cancel(waiter);
        waiter->wake(waiter);
    }
}

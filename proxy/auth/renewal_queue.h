/* The secrets that the supervisor is asked to renew, and who waits for its next keyring. */
#pragma once

#include "base/buffer.h"
#include "base/waiter.h"

/* Zeroed is empty. */
struct renewal_queue {
    struct buffer names; /* each once, and with its NUL */
    size_t sent;         /* how much of `names` the supervisor has been told */
    struct waiters waiters;
    bool has_news;    /* the latest keyring differs from the one before */
    bool was_in_vain; /* one that was asked for did not, and nor has any since */
};

/* Queues `waiter`, unless it is waiting already. */
void renewal_queue_ask(struct renewal_queue *queue, const char *name, struct waiter *waiter);

/* The next name that the supervisor has not been told, or NULL. */
const char *renewal_queue_unsent(const struct renewal_queue *queue);
void renewal_queue_mark_sent(struct renewal_queue *queue);

/* A keyring has come. */
void renewal_queue_answer(struct renewal_queue *queue, bool has_news);

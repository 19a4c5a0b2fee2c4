/* The secrets that the supervisor is asked to renew, and who waits for its next keyring. */
#pragma once

#include "base/buffer.h"
#include "base/waiter.h"

/* Zeroed is empty. */
struct renewals {
    struct buffer names; /* each once, and with its NUL */
    size_t sent;         /* how much of `names` the supervisor has been told */
    struct waiters waiters;
    bool has_news;    /* the latest keyring differs from the one before */
    bool was_in_vain; /* one that was asked for did not, and nor has any since */
};

/* Queues `waiter`, unless it is waiting already. */
void renewals_ask(struct renewals *renewals, const char *name, struct waiter *waiter);

/* The next name that the supervisor has not been told, or NULL. */
const char *renewals_unsent(const struct renewals *renewals);
void renewals_mark_sent(struct renewals *renewals);

/* A keyring has come. */
void renewals_answer(struct renewals *renewals, bool has_news);

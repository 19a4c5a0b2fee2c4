#include "proxy/auth/renewals.h"

void renewals_ask(struct renewals *renewals, const char *name, struct waiter *waiter)
{
    struct cursor names = buffer_view(&renewals->names), asked;

    if (TAILQ_EMPTY(&renewals->waiters))
        TAILQ_INIT(&renewals->waiters);
    if (!waiter->queue)
        waiter_enqueue(waiter, &renewals->waiters);
    while (cursor_take_until(&names, 0, &asked))
        if (cursor_equals(asked, name))
            return;
    if (buffer_length(&renewals->names) == 0)
        renewals->names = buffer_make(INT32_MAX); /* the policy bounds it */
    buffer_append(&renewals->names, name, strlen(name) + 1);
}

const char *renewals_unsent(const struct renewals *renewals)
{
    struct cursor names = buffer_view(&renewals->names);

    cursor_skip(&names, renewals->sent);
    return cursor_at_end(&names) ? NULL : (const char *)names.data;
}

void renewals_mark_sent(struct renewals *renewals)
{
    renewals->sent += strlen(renewals_unsent(renewals)) + 1;
}

void renewals_answer(struct renewals *renewals, bool has_news)
{
    buffer_consume(&renewals->names, renewals->sent);
    if (buffer_length(&renewals->names) == 0)
        buffer_free(&renewals->names);
    renewals->was_in_vain = !has_news && (renewals->was_in_vain || renewals->sent > 0);
    renewals->sent = 0;
    renewals->has_news = has_news;
    waiters_wake(&renewals->waiters);
}
